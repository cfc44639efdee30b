/* Completion queues: the ring, overrun, resizing and arming (cq.c of both libraries). */
#include "adapter.h"

#include <infiniband/mlx5dv.h>

/* The two families share these numbers. */
u8 syndrome_of(enum ibv_wc_status status)
{
	static const u8 syndromes[] = {
		[IBV_WC_LOC_LEN_ERR] = MLX5_CQE_SYNDROME_LOCAL_LENGTH_ERR,
		[IBV_WC_LOC_QP_OP_ERR] = MLX5_CQE_SYNDROME_LOCAL_QP_OP_ERR,
		[IBV_WC_LOC_PROT_ERR] = MLX5_CQE_SYNDROME_LOCAL_PROT_ERR,
		[IBV_WC_WR_FLUSH_ERR] = MLX5_CQE_SYNDROME_WR_FLUSH_ERR,
		[IBV_WC_MW_BIND_ERR] = MLX5_CQE_SYNDROME_MW_BIND_ERR,
		[IBV_WC_LOC_ACCESS_ERR] = MLX5_CQE_SYNDROME_LOCAL_ACCESS_ERR,
		[IBV_WC_REM_INV_REQ_ERR] = MLX5_CQE_SYNDROME_REMOTE_INVAL_REQ_ERR,
		[IBV_WC_REM_ACCESS_ERR] = MLX5_CQE_SYNDROME_REMOTE_ACCESS_ERR,
		[IBV_WC_REM_OP_ERR] = MLX5_CQE_SYNDROME_REMOTE_OP_ERR,
		[IBV_WC_RETRY_EXC_ERR] = MLX5_CQE_SYNDROME_TRANSPORT_RETRY_EXC_ERR,
		[IBV_WC_RNR_RETRY_EXC_ERR] = MLX5_CQE_SYNDROME_RNR_RETRY_EXC_ERR,
	};

	return syndromes[status];
}

static void report_events(struct timer *timer)
{
	struct cq *cq = OWNER(timer, struct cq, event_timer);
	struct ib_uverbs_comp_event_desc event = { cq->object.user_handle };

	for (; cq->events_due; cq->events_due--, cq->events++)
		raise_event(cq->channel, &event, sizeof(event));
}

static void fire(struct cq *cq)
{
	cq->armed = UNARMED;
	cq->fired_sn = cq->armed_sn;
	if (cq->channel) {
		cq->events_due++;
		set_timer(&cq->event_timer, now() + awkward_delay());
	}
}

/*
 * The library counts fetched events in two bits. An arm that carries the count of the last one to
 * fire was made before that event was fetched, and asks for nothing new.
 */
void arm_cq(struct context *context, u32 cqn, unsigned sn, bool solicited_only, u32 consumer)
{
	struct cq *cq = own_object(context, CQ, cqn);

	if (!cq) {
		note(context, "dropped an arm for CQ %#x, which is not of this context", cqn);
		return;
	}
	if (sn == cq->fired_sn) {
		note(context, "CQ %#x: ignored an arm, since its sequence number %u has fired", cqn, sn);
		return;
	}
	if (sn != (cq->fired_sn + 1u) % 4)
		note(context, "CQ %#x: an arm has the sequence number %u after %u", cqn, sn, cq->fired_sn);
	u32 unpolled = (cq->producer - consumer) & MASK_24;
	u32 to_solicited = (cq->after_solicited - consumer) & MASK_24;

	if (unpolled > 2 * cq->entries)
		note(context, "CQ %#x: an arm has the index %#x, but the ring is at %#x", cqn, consumer,
		     cq->producer & MASK_24);
	cq->armed_sn = sn;
	cq->armed = solicited_only && cq->armed != FOR_ANY ? FOR_SOLICITED : FOR_ANY;
	if (solicited_only ? cq->has_solicited && to_solicited && to_solicited <= unpolled : unpolled)
		fire(cq);
}

static u32 unpolled_by_record(struct cq *cq)
{
	cq->consumer = read_record(cq->object.context, cq->record);
	return (cq->producer - cq->consumer) & MASK_24;
}

/* The CQ is lost, and with it every QP that completes there (ibv_poll_cq(3)). */
static void overrun(struct cq *cq)
{
	struct object *object;

	note(cq->object.context, "CQ %#x: overrun: %u entries, producer %#x, consumer's record %#x",
	     cq->object.number, cq->entries, cq->producer & MASK_24, cq->consumer);
	cq->overrun = true;
	raise_async(&cq->object, IBV_EVENT_CQ_ERR);
	TAILQ_FOREACH(object, &cq->object.context->objects, link) {
		struct qp *qp = (struct qp *)object;

		if (object->kind == QP && (qp->send_cq == cq || qp->recv_cq == cq) &&
		    qp->state != IBV_QPS_RESET && qp->state != IBV_QPS_ERR) {
			fail_qp(qp, IBV_QPS_ERR);
			raise_async(object, IBV_EVENT_QP_FATAL);
		}
	}
}

/* Into the end of the producer's slot. The last byte holds the owner bit, and so goes last. */
void write_entry(struct cq *cq, const void *entry, size_t size)
{
	u64 end = cq->ring + (u64)(cq->producer % cq->entries + 1) * cq->entry_size;

	dma_write(cq->object.context, end - size, entry, size - 1);
	dma_write(cq->object.context, end - 1, (const u8 *)entry + size - 1, 1);
	cq->producer++;
}

static void write_completion(struct cq *cq, const struct completion *completion)
{
	bool solicited = completion->solicited || completion->status;

	if (((cq->producer - cq->consumer) & MASK_24) >= cq->entries &&
	    !(cq->flags & IB_UVERBS_CQ_FLAGS_IGNORE_OVERRUN) && unpolled_by_record(cq) >= cq->entries) {
		overrun(cq);
		return;
	}
	family->write_cqe(cq, completion);
	if (solicited) {
		cq->has_solicited = true;
		cq->after_solicited = cq->producer;
	}
	if (cq->armed == FOR_ANY || (cq->armed == FOR_SOLICITED && solicited))
		fire(cq);
}

void write_completions(struct cq *cq)
{
	struct completion *first;

	cancel_timer(&cq->write_timer);
	while ((first = TAILQ_FIRST(&cq->waiting))) {
		TAILQ_REMOVE(&cq->waiting, first, link);
		if (!cq->overrun && cq->object.context->memory >= 0)
			write_completion(cq, first);
		free(first);
	}
}

static void on_write_timer(struct timer *timer)
{
	write_completions(OWNER(timer, struct cq, write_timer));
}

void complete(struct cq *cq, const struct completion *completion)
{
	struct completion *copy = memcpy(allocate(sizeof(*copy)), completion, sizeof(*copy));

	if (TAILQ_EMPTY(&cq->waiting))
		set_timer(&cq->write_timer, now() + awkward_delay());
	TAILQ_INSERT_TAIL(&cq->waiting, copy, link);
}

/*
 * A marker ends the old ring, and the library moves what lies before it. Firmware refuses a ring
 * too small for those (MLX5_CMD_STAT_BAD_SIZE_OUTS_CQES_ERR; CMD_STAT_BAD_SIZE in mlx4's cmd.c).
 */
int resize_cq(struct cq *cq, u64 ring, u32 entries)
{
	write_completions(cq);
	if (cq->overrun || unpolled_by_record(cq) >= MIN(entries, cq->entries))
		return EINVAL;
	family->write_cqe(cq, &(struct completion){ .of = OF_RESIZE });
	cq->after_solicited++; /* each unpolled entry moves up by one */
	cq->has_solicited &= ((cq->after_solicited - cq->consumer) & MASK_24) > 1;
	cq->ring = ring;
	cq->entries = entries;
	family->claim_ring(cq);
	return 0;
}

static void release(struct object *object)
{
	struct cq *cq = (struct cq *)object;

	cancel_timer(&cq->event_timer);
	if (cq->channel)
		cq->channel->users--;
}

void start_cq(struct cq *cq)
{
	cq->object.release = release;
	if (cq->channel)
		cq->channel->users++;
	cq->fired_sn = (family->first_arm_sn + 3) % 4;
	cq->write_timer.fire = on_write_timer;
	cq->event_timer.fire = report_events;
	TAILQ_INIT(&cq->waiting);
	family->claim_ring(cq);
}
