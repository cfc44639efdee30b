/*
 * Spin on a CQ or on memory, and check the data the moment that the signal shows. The control is the
 * same check of the last byte, made one turn of the spin before the signal.
 */
#include "engine.h"

struct arrival {
	struct message data, signal, *last;
	struct receive receive;
	struct span promised; /* what must be in place at the signal */
	struct ibv_cq *cq;
	struct ibv_wc entries[MOST_POLLED];
	const uint8_t *flag; /* with no CQ: the byte to spin on; with neither, the word */
	u64 word;
	int polled;
	uint8_t last_byte;
	bool seen, whole;
};

static bool changes_word(unsigned op)
{
	return is_atomic(op) || op == OP_ATOMIC_WRITE;
}

/* Placement order is judged at any byte, against the earlier ones of its aligned block. */
static void narrow_to_block(struct race *race, struct span *span)
{
	size_t end = 1 + draw(race, span->size);
	size_t size = (uintptr_t)(span->at + end - 1) % race->plan->block + 1;

	if (size > end || race->plan->block == WHOLE_MESSAGE)
		size = end;
	*span = (struct span){ span->at + end - size, span->wanted + end - size, size };
}

static bool prepare_arrival(struct race *race, struct arrival *it)
{
	const struct plan *plan = race->plan;

	compose(race, &it->data, plan->op, draw_size(race), 0);
	maybe_inline(race, &it->data);
	race->current = it->last = &it->data;
	if (plan->signal != NO_OP) {
		compose(race, &it->signal, plan->signal, 1 + draw(race, 8), 1);
		maybe_inline(race, &it->signal);
		it->data.wr.send_flags &= ~IBV_SEND_SIGNALED;
		it->data.wr.next = &it->signal.wr;
		it->last = &it->signal;
	}
	if (is_received(it->last->wr.opcode)) {
		compose_receive(race, &it->receive, 0, it->last->data.size);
		pair_up(race, it->last, &it->receive);
		if (!post_receives(race, &it->receive.wr))
			return false;
	}
	it->promised = it->data.data;
	if (is_atomic(plan->op) && plan->watch != WATCH_SEND)
		it->promised = (struct span){ AT(uint8_t, plan->word.address),
					      (uint8_t *)&it->data.word_after, 8 };
	if (plan->block)
		narrow_to_block(race, &it->promised);
	it->cq = plan->watch == WATCH_SEND    ? qp_of(race->from)->send_cq :
		 plan->watch == WATCH_RECEIVE ? qp_of(race->to)->recv_cq : NULL;
	it->flag = changes_word(it->last->wr.opcode) ? NULL :
		   it->last == &it->signal ? it->signal.data.at :
		   it->promised.at + it->promised.size - 1;
	it->seen = false;
	return true;
}

static inline uint8_t load_byte(const uint8_t *at)
{
	return atomic_load_explicit((const _Atomic uint8_t *)at, memory_order_acquire);
}

/* Looks for the signal, and straight afterwards at the last promised byte. */
static inline bool signalled(struct race *race, struct arrival *it)
{
	const uint8_t *last = it->promised.at + it->promised.size - 1;
	bool seen;

	if (it->cq) {
		it->polled = poll_and_glance(race, it->cq, race->plan->batch, it->entries, last,
					     &it->last_byte);
		return it->polled > 0;
	}
	if (it->flag) {
		seen = load_byte(it->flag) != BLANK;
	} else {
		it->word = atomic_load_explicit(AT(_Atomic u64, race->plan->word.address),
						memory_order_acquire);
		seen = it->word != it->last->word_before;
	}
	it->last_byte = load_byte(last);
	return seen;
}

static void watch_for_signal(struct race *race, struct arrival *it, u64 ns)
{
	const uint8_t wanted = it->promised.wanted[it->promised.size - 1];
	struct wait wait = { .left_ns = ns };
	u64 began = now(), looked = began, ended;
	bool was_missing = false;

	while (!(it->seen = signalled(race, it))) {
		was_missing = it->last_byte != wanted;
		if (wait.spins % 16 == 8)
			looked = now();
		if (!waiting(race, &wait))
			return;
	}
	it->whole = it->last_byte == wanted;
	ended = it->promised.size > 4096 ? now() : 0;
	it->whole = it->whole && holds(&it->promised);
	ended = ended ? ended : now();
	race->tally->waited_ns += ended - began;
	if (wait.spins && ended - looked <= race->plan->tight_ns) {
		race->tally->in_window++;
		race->tally->control_lost += was_missing;
	}
}

static bool judge_arrival(struct race *race, struct arrival *it)
{
	bool torn = !it->cq && !it->flag && it->last == &it->data && it->word != it->data.word_after;

	if (it->whole && !torn)
		return true;
	if (race->plan->tolerant) {
		race->tally->violations++;
		return true;
	}
	if (torn)
		return fail(race, FAULT_TORN, "the word", it->data.word_after, it->word);
	return fail_bytes(race, &it->promised,
			  is_atomic(race->plan->op) && race->plan->watch != WATCH_SEND ?
				  "the target word" : place_of(&it->data));
}

/* An unsignalled WRITE may still be landing when its sender is done. The next trial must not see it. */
static bool settle_arrival(struct race *race, struct arrival *it)
{
	struct wait wait = { .left_ns = race->plan->arrival_ns };

	while (!(holds(&it->promised) && holds(&it->data.data) && holds(&it->last->data)) &&
	       waiting(race, &wait))
		;
	return check_data(race, &it->data) && check_data(race, it->last);
}

static bool arrival_trial(struct race *race)
{
	const struct plan *plan = race->plan;
	struct arrival it;
	u64 delay = draw_delay(race);
	bool sent = plan->watch == WATCH_SEND;

	if (!prepare_arrival(race, &it))
		return false;
	if (aim(race, &it.data.wr, 0) && fire(race)) {
		pause_for(race, delay);
		watch_for_signal(race, &it, sent ? plan->timeout_ns : plan->short_timeout_ns / 10);
	}
	if (!await_helpers(race) || (!sent && !await_sent(race, it.last)))
		return false;
	if (!it.seen && !sent)
		watch_for_signal(race, &it, plan->arrival_ns);
	if (!it.seen)
		return sent  ? fail(race, FAULT_MISSING, "send", 1, 0) :
		       it.cq ? fail_to_arrive(race, 1, 0) :
			       fail(race, FAULT_UNSEEN, "a spinning CPU to see the memory change", 0, 0);

	if (it.cq && !(sent ? check_sent(race, race->from, &it.last->wr, it.entries) :
			      check_received(race, it.last, &it.receive, it.entries)))
		return false;
	if (it.cq && it.polled > 1)
		return fail(race, FAULT_STRANGER, "wr_id", 0, it.entries[1].wr_id);
	if (!it.cq && is_received(it.last->wr.opcode) && !await_received(race, it.last, &it.receive))
		return false;
	return judge_arrival(race, &it) && settle_arrival(race, &it);
}

EXPORTED void race_arrival(struct plan *plan, struct tally *tally)
{
	run(plan, tally, arrival_trial, NULL);
}
