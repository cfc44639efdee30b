/* Faults of CQs and their events. */
#include "layer.h"

#include <limits.h>

static int wished_size(struct ibv_context *context, int size)
{
	struct ibv_device_attr most;

	if (size > 0 && HIT(sizes_rounded_up) && !ibv_query_device(context, &most) &&
	    size <= most.max_cqe / 8)
		return 8 * size;
	return size;
}

static struct ibv_cq *adopt(struct ibv_cq *cq, int vector)
{
	if (!cq)
		return NULL;
	fresh_state(cq)->cq.vector = vector;
	return cq;
}

static void note_channel(struct ibv_comp_channel *channel, void *cq_context)
{
	if (channel && !channel->refcnt)
		fresh_state(channel)->first_cq_context = cq_context;
}

struct ibv_cq *ibv_create_cq(struct ibv_context *context, int size, void *cq_context,
			     struct ibv_comp_channel *channel, int vector)
{
	note_channel(channel, cq_context);
	size = wished_size(context, size);
	return adopt(REAL(ibv_create_cq)(context, size, cq_context, channel, vector), vector);
}

struct ibv_cq_ex *layer_create_cq_ex(struct ibv_context *context, struct ibv_cq_init_attr_ex *attr)
{
	struct ibv_cq_init_attr_ex wish = *attr;
	struct ibv_cq_ex *cq;

	if (HIT(no_optional_features))
		return refuse(EOPNOTSUPP);
	note_channel(attr->channel, attr->cq_context);
	wish.cqe = wished_size(context, attr->cqe);
	cq = provider(context)->extended.create_cq_ex(context, &wish);
	adopt(ibv_cq_ex_to_cq(cq), attr->comp_vector);
	return cq;
}

int ibv_resize_cq(struct ibv_cq *cq, int size)
{
	return HIT(no_optional_features) ? EOPNOTSUPP : REAL(ibv_resize_cq)(cq, size);
}

int layer_poll_cq(struct ibv_cq *cq, int most, struct ibv_wc *wc)
{
	struct ibv_context_ops *real = &provider(cq->context)->ops;
	struct cq_state *state;
	int count, kept = 0;

	if (!any_fault())
		return real->poll_cq(cq, most, wc);
	state = &state_of(cq)->cq;
	if (most > 0 && state->consuming) {
		*wc = state->consumed;
		spin(3);
		return 1;
	}
	count = real->poll_cq(cq, most, wc);
	if (count <= 0)
		return count;
	if (HIT(poll_unlocked)) {
		state->consumed = wc[count - 1];
		state->consuming = true;
		spin(3);
		state->consuming = false;
	}
	for (int i = 0; i < count; i++) {
		wc[i].wr_id = late_receive_id(wc[i].wr_id);
		if (wc[i].opcode & IBV_WC_RECV && HIT(receives_never_complete))
			continue;
		if (!RARE(poll_rarely_skips, 500))
			wc[kept++] = wc[i];
	}
	return kept;
}

int layer_req_notify_cq(struct ibv_cq *cq, int solicited_only)
{
	unsigned int earlier = state_of(cq)->cq.arms++;

	if ((earlier && earlier % 8 == 0 && HIT(ninth_arm_lost)) || RARE(arm_rarely_lost, 300))
		return 0;
	if (solicited_only && HIT(no_solicited_events))
		return EOPNOTSUPP;
	if (solicited_only && HIT(solicited_arm_takes_any))
		solicited_only = 0;
	return provider(cq->context)->ops.req_notify_cq(cq, solicited_only);
}

int ibv_get_cq_event(struct ibv_comp_channel *channel, struct ibv_cq **cq, void **cq_context)
{
	int code = REAL(ibv_get_cq_event)(channel, cq, cq_context);
	struct cq_state *state;
	void *first;

	if (code)
		return code;
	state = &state_of(*cq)->cq;
	state->fetched++;
	first = state_of(channel)->first_cq_context;
	if (state->vector && *cq_context != first && HIT(event_context_of_first_cq))
		*cq_context = first;
	/* The edited rxe takes this impossible size as word that the event has been fetched. */
	if (ON(rearm_before_fetch_ignored))
		REAL(ibv_resize_cq)(*cq, INT_MAX);
	return 0;
}

void ibv_ack_cq_events(struct ibv_cq *cq, unsigned int count)
{
	struct cq_state *state = &state_of(cq)->cq;

	if (state->abandoned)
		return;
	state->acknowledged += count;
	REAL(ibv_ack_cq_events)(cq, count);
}

int ibv_destroy_cq(struct ibv_cq *cq)
{
	struct cq_state *state = &state_of(cq)->cq;

	if (state->fetched > state->acknowledged && HIT(destroy_does_not_wait)) {
		ibv_ack_cq_events(cq, state->fetched - state->acknowledged);
		state->abandoned = true;
	}
	return REAL(ibv_destroy_cq)(cq);
}
