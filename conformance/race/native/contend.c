/*
 * Atomics on one word from several QPs, and from the CPU. Each only ever raises the word, so the
 * history that Python judges is a list of what was added and what was there before.
 */
#include "engine.h"

enum { ADDS_IN_FLIGHT = 8, CPU_BURST = 64 };

struct record {
	u64 added, old;
};

struct lane {
	const struct end *end;
	struct record *history;
	struct ibv_send_wr requests[ADDS_IN_FLIGHT];
	u64 posted, done;
	unsigned op;
};

struct contest {
	struct lane lanes[MOST_LANES];
	u64 each;
	atomic_bool finished;
	OWN_LINE _Atomic u64 latest; /* all swaps compare with this, so they contend for one value */
};

static bool post_atomic(struct race *race, struct lane *lane, u64 *random)
{
	const struct plan *plan = race->plan;
	struct contest *it = race->state;
	unsigned slot = lane->posted % ADDS_IN_FLIGHT;
	struct ibv_sge reply = { lane->end->sink.address + 8 * slot, 8, lane->end->sink.lkey };
	struct ibv_send_wr *wr = &lane->requests[slot];
	u64 amount = 2 + (draw_from(random) >> 28), latest = atomic_load(&it->latest);
	bool swap = lane->op == IBV_WR_ATOMIC_CMP_AND_SWP;

	memset(AT(void, reply.addr), BLANK, 8);
	*wr = (struct ibv_send_wr){
		.wr_id = draw_from(random), .sg_list = &reply, .num_sge = 1, .opcode = lane->op,
		.send_flags = IBV_SEND_SIGNALED,
		.wr.atomic = { plan->word.address, swap ? latest : amount, swap ? latest + amount : 0,
			       plan->word.rkey },
	};
	lane->history[lane->posted++].added = amount;
	return post_sends(race, lane->end, wr);
}

static bool record_atomic(struct race *race, struct lane *lane, const struct ibv_wc *wc)
{
	struct contest *it = race->state;
	unsigned slot = lane->done % ADDS_IN_FLIGHT;
	const struct ibv_send_wr *wr = &lane->requests[slot];
	struct record *record = &lane->history[lane->done];

	if (lane->done == lane->posted)
		return fail(race, FAULT_STRANGER, "wr_id", 0, wc->wr_id);
	lane->done++;
	record->old = swapped_if(race->plan->swap_reply, AT(u64, lane->end->sink.address)[slot]);
	if (lane->op == IBV_WR_ATOMIC_CMP_AND_SWP && record->old != wr->wr.atomic.compare_add)
		record->added = 0;
	if (record->old + record->added > atomic_load(&it->latest))
		atomic_store(&it->latest, record->old + record->added);
	return check_sent(race, lane->end, wr, wc);
}

/* Returns how many completed, or -1 for a fault. */
static int serve(struct race *race, struct lane *lane, u64 *random)
{
	struct contest *it = race->state;
	u64 depth = lane->op == IBV_WR_ATOMIC_CMP_AND_SWP ? 1 : ADDS_IN_FLIGHT;
	struct ibv_wc entries[MOST_POLLED];
	int count;

	while (lane->posted < it->each && lane->posted - lane->done < depth)
		if (!post_atomic(race, lane, random))
			return -1;
	count = poll_some(race, qp_of(lane->end)->send_cq, race->plan->batch, entries);
	for (int i = 0; i < count; i++)
		if (!record_atomic(race, lane, &entries[i]))
			return -1;
	return count;
}

static void drive_lanes(struct race *race, unsigned first, unsigned stride)
{
	const struct plan *plan = race->plan;
	struct contest *it = race->state;
	struct wait wait = { .left_ns = plan->timeout_ns };
	u64 random = plan->random + first, due;

	do {
		bool progress = false;

		due = 0;
		for (unsigned i = first; i < plan->lane_count; i += stride) {
			int count = serve(race, &it->lanes[i], &random);

			if (count < 0)
				return;
			progress |= count;
			due += it->each - it->lanes[i].done;
		}
		if (progress)
			wait.left_ns = plan->timeout_ns;
		else
			sched_yield(); /* a software device needs every CPU to contend with itself */
	} while (due && waiting(race, &wait));
	if (due)
		fail(race, FAULT_MISSING, "send", due, 0);
}

/* Returns the old value. */
static u64 add_one(_Atomic u64 *word, bool swap)
{
	u64 old = atomic_load_explicit(word, memory_order_relaxed);

	if (!swap)
		return atomic_fetch_add(word, 1);
	while (!atomic_compare_exchange_weak(word, &old, swapped_if(true, swapped_if(true, old) + 1)))
		;
	return swapped_if(true, old);
}

/* The window is hit when the device changes the word in the middle of an unbroken burst. */
static void add_from_cpu(struct race *race)
{
	const struct plan *plan = race->plan;
	struct contest *it = race->state;
	struct wait wait = { .left_ns = 3 * plan->timeout_ns };

	while (!atomic_load(&it->finished) && waiting(race, &wait)) {
		u64 began = now(), first = add_one(AT(_Atomic u64, plan->word.address), plan->swap_word);
		u64 last = first;

		for (int i = 1; i < CPU_BURST; i++)
			last = add_one(AT(_Atomic u64, plan->word.address), plan->swap_word);
		race->tally->cpu_adds += CPU_BURST;
		race->tally->in_window += last - first != CPU_BURST - 1 && now() - began < plan->tight_ns;
	}
}

static void contend(struct race *race, unsigned thread)
{
	struct contest *it = race->state;
	unsigned meetings = 0;

	if (!meet(race, &meetings))
		return;
	if (!race->plan->with_cpu) {
		pause_for(race, thread * race->plan->delay_ns);
		drive_lanes(race, thread, race->plan->threads);
	} else if (thread) {
		add_from_cpu(race);
	} else {
		pause_for(race, race->plan->delay_ns);
		drive_lanes(race, 0, 1);
		atomic_store(&it->finished, true);
	}
}

static bool contest_trial(struct race *race)
{
	struct contest *it = race->state;

	race->tally->trials = it->each * race->plan->lane_count;
	together(race, contend);
	race->plan->random = draw_from(&race->plan->random);
	return false;
}

/* With both opcodes in `ops` only the first lane adds, or hardly any swap would succeed. */
EXPORTED void race_contend(struct plan *plan, struct tally *tally)
{
	struct contest it = { .each = plan->trials / plan->lane_count, .latest = plan->word_value };
	unsigned add = IBV_WR_ATOMIC_FETCH_AND_ADD, swap = IBV_WR_ATOMIC_CMP_AND_SWP;

	for (unsigned i = 0; i < plan->lane_count; i++) {
		it.lanes[i].end = AT(struct end, plan->lanes) + i;
		it.lanes[i].history = AT(struct record, plan->history) + i * it.each;
		it.lanes[i].op = plan->ops >> swap & 1 && (i || !(plan->ops >> add & 1)) ? swap : add;
	}
	run(plan, tally, contest_trial, &it);
}
