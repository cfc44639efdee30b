/* Rounds of mixed messages, in which several threads may take one of the steps at once. */
#include "round.h"

static unsigned draw_op(struct race *race)
{
	unsigned op;

	do
		op = draw(race, IBV_WR_ATOMIC_FETCH_AND_ADD + 1);
	while (!(race->plan->ops >> op & 1));
	return op;
}

/* The last message is a signalled SEND that follows all others: when it is over, they are. */
static void plan_round(struct race *race, struct round *it)
{
	const struct plan *plan = race->plan;
	struct harvest *sends = &it->harvests[SENDS], *receives = &it->harvests[RECEIVES];
	unsigned first_size = draw(race, plan->size_count), most = ROUND >> plan->halvings;

	it->count = plan->crowd || draw(race, 2) ? most : 1 + draw(race, most);
	it->writes_checked = 0;
	it->random = draw_from(&race->plan->random);
	sends->due = receives->due = sends->count = receives->count = it->overlaps = it->resized = 0;
	for (unsigned i = 0; i < it->count; i++) {
		struct message *message = &it->messages[i];
		bool last = i == it->count - 1;

		compose(race, message, last ? IBV_WR_SEND : draw_op(race),
			AT(u64, plan->sizes)[(first_size + i) % plan->size_count], i);
		maybe_inline(race, message);
		it->copies[i] = message->wr.send_flags & IBV_SEND_INLINE ?
					use_scratch(race, message, i) : NULL;
		if (!last && plan->crowd < CROWD_POLLS && !draw(race, 4) &&
		    (message->wr.opcode != IBV_WR_RDMA_READ || plan->reads_keep_place))
			message->wr.send_flags &= ~IBV_SEND_SIGNALED;
		sends->due += !!(message->wr.send_flags & IBV_SEND_SIGNALED);
		receives->due += is_received(message->wr.opcode);
	}
	for (unsigned i = 0; i < receives->due; i++)
		compose_receive(race, &it->receives[i], i, plan->slot_bytes - MARGIN - plan->header);
}

static bool post_messages(struct race *race, struct round *it, unsigned first, unsigned end)
{
	for (unsigned i = first; i + 1 < end; i++)
		it->messages[i].wr.next = &it->messages[i + 1].wr;
	if (!post_sends(race, race->from, &it->messages[first].wr))
		return false;
	for (unsigned i = first; i < end; i++)
		if (it->copies[i])
			memset(it->copies[i], 0, it->messages[i].data.size);
	return true;
}

static bool post_receive_list(struct race *race, struct round *it, unsigned first, unsigned end)
{
	for (unsigned i = first; i + 1 < end; i++)
		it->receives[i].wr.next = &it->receives[i + 1].wr;
	return first == end || post_receives(race, &it->receives[first].wr);
}

/* In short lists, each just after the receives that it needs. */
static bool post_alone(struct race *race, struct round *it, bool with_receives)
{
	for (unsigned first = 0, end, posted = 0, needed = 0; first < it->count; first = end) {
		end = first + 1 + draw(race, LONGEST_LIST);
		end = end < it->count ? end : it->count;
		for (unsigned i = first; i < end; i++)
			needed += with_receives && is_received(it->messages[i].wr.opcode);
		if (!post_receive_list(race, it, posted, needed) || !post_messages(race, it, first, end))
			return false;
		posted = needed;
	}
	return true;
}

static bool enter(struct round *it)
{
	return atomic_fetch_add_explicit(&it->inside, 1, memory_order_relaxed);
}

static void leave(struct round *it, bool overlapped)
{
	atomic_fetch_sub_explicit(&it->inside, 1, memory_order_relaxed);
	if (overlapped)
		atomic_fetch_add_explicit(&it->overlaps, 1, memory_order_relaxed);
}

/* Request i is posted by thread i % threads. They meet before each post, and then drift apart. */
static void post_in_crowd(struct race *race, unsigned thread)
{
	const struct plan *plan = race->plan;
	struct round *it = race->state;
	bool sends = plan->crowd == CROWD_SENDS;
	unsigned count = sends ? it->count - 1 : it->harvests[RECEIVES].due, meetings = 0;
	u64 random = it->random + thread;

	for (unsigned i = thread; i - thread < count; i += plan->threads) {
		u64 delay = draw_from(&random) % (plan->delay_ns + plan->spread_ns + 1);
		bool overlapped;

		if (!meet(race, &meetings) || i >= count)
			return;
		pause_for(race, delay);
		overlapped = enter(it);
		if (sends)
			post_messages(race, it, i, i + 1);
		else
			post_receive_list(race, it, i, i + 1);
		leave(it, overlapped);
	}
}

static void reap(struct race *race, struct harvest *harvest, u64 ns, u64 random)
{
	struct round *it = race->state;
	struct wait wait = { .left_ns = ns };
	struct ibv_wc entries[MOST_POLLED];

	while (atomic_load(&harvest->count) < harvest->due) {
		int most = 1 + draw_from(&random) % race->plan->batch;
		bool overlapped = enter(it);
		int count = poll_some(race, harvest->cq, most, entries);

		for (int i = 0; i < count && race->plan->crowd == CROWD_NONE; i++)
			check_at_poll(race, harvest, &entries[i]);
		leave(it, overlapped && count > 0 && race->plan->crowd == CROWD_POLLS);
		if (count > 0)
			memcpy(&harvest->entries[atomic_fetch_add(&harvest->count, count)], entries,
			       count * sizeof(*entries));
		if (count > 0 ? entries[count - 1].status != IBV_WC_SUCCESS : !waiting(race, &wait))
			return;
	}
}

static void poll_in_crowd(struct race *race, unsigned thread)
{
	struct round *it = race->state;
	u64 random = it->random + thread;
	unsigned meetings = 0;

	if (!meet(race, &meetings))
		return;
	pause_for(race, draw_from(&random) % (race->plan->delay_ns + race->plan->spread_ns + 1));
	reap(race, it->contested, race->plan->timeout_ns, random);
}

/* The leader posts and polls. Every size has room for a whole round. */
static void resize_in_crowd(struct race *race, unsigned thread)
{
	struct round *it = race->state;
	struct harvest *harvest = it->contested;
	u64 random = it->random;
	unsigned meetings = 0;
	int code;

	if (!meet(race, &meetings))
		return;
	if (!thread) {
		if (post_alone(race, it, true))
			reap(race, harvest, race->plan->timeout_ns, random);
		return;
	}
	do {
		pause_for(race, draw_from(&random) % (race->plan->spread_ns + 1));
		it->overlaps += atomic_load(&harvest->count) < harvest->due;
		code = ibv_resize_cq(harvest->cq, (ROUND + 8) << draw_from(&random) % 3);
		if (code)
			fail(race, FAULT_REFUSED, "ibv_resize_cq", 0, code);
	} while (!code && ++it->resized < 4 && atomic_load(&harvest->count) < harvest->due);
}

static bool exchange(struct race *race, struct round *it)
{
	const struct plan *plan = race->plan;
	struct harvest *sends = &it->harvests[SENDS], *receives = &it->harvests[RECEIVES];
	bool going;

	it->contested = &it->harvests[draw(race, 2)];
	if (plan->crowd == CROWD_SENDS)
		going = post_receive_list(race, it, 0, receives->due) && together(race, post_in_crowd) &&
			post_messages(race, it, it->count - 1, it->count);
	else if (plan->crowd == CROWD_RECEIVES)
		going = together(race, post_in_crowd) && post_alone(race, it, false);
	else if (plan->crowd == CROWD_RESIZES)
		going = together(race, resize_in_crowd);
	else
		going = post_alone(race, it, true);
	if (going && plan->crowd == CROWD_POLLS) {
		/* Mostly the pollers start on a full CQ: it is, once the other one has been drained. */
		if (draw(race, 4))
			reap(race, it->contested == sends ? receives : sends,
			     plan->short_timeout_ns, it->random);
		going = together(race, poll_in_crowd);
	}
	if (going && plan->crowd == CROWD_NONE && it->contested == receives)
		reap(race, receives, plan->short_timeout_ns / 10, it->random);
	if (going) {
		bool waited = plan->crowd >= CROWD_POLLS;

		reap(race, sends, waited && it->contested == sends ? 0 : plan->timeout_ns, it->random);
		reap(race, receives, sends->count < sends->due ? 0 : plan->arrival_ns, ~it->random);
	}
	return !atomic_load(&race->failed);
}

static bool round_trial(struct race *race)
{
	struct round *it = race->state;
	bool going;

	plan_round(race, it);
	going = exchange(race, it) && judge_round(race);
	race->tally->trials += it->count - 1;
	if (race->tally->fault != FAULT_LOST)
		race->tally->in_window += race->plan->crowd ? it->overlaps : it->count;
	return going;
}

EXPORTED void race_rounds(struct plan *plan, struct tally *tally)
{
	struct round it = { 0 };

	it.harvests[SENDS].cq = qp_of(&plan->initiator)->send_cq;
	it.harvests[RECEIVES].cq = qp_of(&plan->target)->recv_cq;
	run(plan, tally, round_trial, &it);
}
