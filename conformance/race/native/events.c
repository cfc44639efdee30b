/* Completions that race with arming, and with the fetch of their event. */
#include "engine.h"

#include <fcntl.h>
#include <poll.h>

enum { SPIN_NS = 2000000, SLEEP_MS = 10 };

struct events {
	struct ibv_cq *cq;
	struct message message;
	struct receive receive;
	struct ibv_wc entry;
	bool polled; /* the message's completion has been taken from the watched CQ */
	bool finished, armed;
	u64 looked_ns; /* when a spin last found no event */
};

static bool arm(struct race *race, struct events *it)
{
	int code = ibv_req_notify_cq(it->cq, 0);

	it->armed = true;
	return !code || fail(race, FAULT_REFUSED, "ibv_req_notify_cq", 0, code);
}

static bool take_entry(struct race *race, struct events *it)
{
	it->polled = it->polled || poll_some(race, it->cq, 1, &it->entry) > 0;
	return it->polled;
}

/* On an event it polls at once, and only then acknowledges. */
static bool take_event(struct race *race, struct events *it)
{
	struct ibv_cq *named;
	void *context;

	if (ibv_get_cq_event(it->cq->channel, &named, &context))
		return errno != EAGAIN && errno != EINTR &&
		       fail(race, FAULT_REFUSED, "ibv_get_cq_event", 0, errno);
	if (named != it->cq)
		return fail(race, FAULT_FIELD, "the CQ that an event names", (uintptr_t)it->cq,
			    (uintptr_t)named);
	take_entry(race, it);
	ibv_ack_cq_events(named, 1);
	it->armed = false;
	return true;
}

/* Spinning sees an event soonest, and sleeping is what programs do, so trials do either. */
static bool await_event(struct race *race, struct events *it, u64 ns)
{
	struct pollfd channel = { .fd = it->cq->channel->fd, .events = POLLIN };
	u64 spin = draw(race, 4) ? SPIN_NS : 0, step = SLEEP_MS * 1000000;
	struct wait wait = { .left_ns = ns < spin ? ns : spin };

	it->looked_ns = 0;
	if (spin) {
		do {
			u64 time = now();

			if (take_event(race, it))
				return true;
			it->looked_ns = time;
			wait.spins |= 3; /* a system call takes as long as several spins */
		} while (waiting(race, &wait));
	}
	for (u64 slept = spin; slept < ns && !atomic_load(&race->failed); slept += step) {
		struct timespec time = { .tv_nsec = ns - slept < step ? ns - slept : step };

		if (ppoll(&channel, 1, &time, NULL) > 0 && take_event(race, it))
			return true;
	}
	return false;
}

static bool prepare_message(struct race *race, struct events *it)
{
	compose(race, &it->message, race->plan->op, draw_size(race), 0);
	maybe_inline(race, &it->message);
	race->current = &it->message;
	it->polled = it->finished = false;
	if (!is_received(race->plan->op))
		return true;
	compose_receive(race, &it->receive, 0, it->message.data.size);
	return post_receives(race, &it->receive.wr);
}

/* Takes the message's completions that are still due, at both ends, and checks them. */
static bool finish_message(struct race *race, struct events *it)
{
	bool sent = it->polled && race->plan->watch == WATCH_SEND, received = it->polled && !sent;

	if (it->finished)
		return true;
	it->polled = it->finished = true;
	if (!(sent ? check_sent(race, race->from, &it->message.wr, &it->entry) :
		     await_sent(race, &it->message)))
		return false;
	return !is_received(race->plan->op) ||
	       (received ? check_received(race, &it->message, &it->receive, &it->entry) :
			   await_received(race, &it->message, &it->receive));
}

/* An event is overdue only some time after its completion is known to have been added. */
static bool expect_event(struct race *race, struct events *it, const char *when)
{
	return await_event(race, it, race->plan->short_timeout_ns / 10) ||
	       (await_helpers(race) && finish_message(race, it) &&
		(await_event(race, it, race->plan->short_timeout_ns) ||
		 fail(race, FAULT_NO_EVENT, when, 0, 0)));
}

/* Whether or not the racing completion has used up the arm, one event must come by the next. */
static bool use_up_arm(struct race *race, struct events *it)
{
	return prepare_message(race, it) && post_sends(race, race->from, &it->message.wr) &&
	       expect_event(race, it, "after an arm that raced with an earlier completion") &&
	       finish_message(race, it);
}

/* The control leaves out the second poll, and so may sleep on a completion. */
static void unsafe_loop(struct race *race, struct events *it)
{
	u64 settle = race->plan->settle_ns;

	if (arm(race, it) && !await_event(race, it, settle) && take_entry(race, it) &&
	    !await_event(race, it, settle))
		race->tally->control_lost++;
}

static void safe_loop(struct race *race, struct events *it)
{
	if (arm(race, it) && take_entry(race, it)) {
		race->tally->in_window++;
		return;
	}
	race->tally->late++;
	/* An event may be left from an entry that was already polled. Then the loop goes round. */
	while (expect_event(race, it, "while poll, arm, poll, wait slept on it") &&
	       !take_entry(race, it) && arm(race, it) && !take_entry(race, it))
		;
}

/* The delay lies between the post and the loop; if stretched, between the first poll and the arm. */
static bool loop_trial(struct race *race)
{
	const struct plan *plan = race->plan;
	struct events *it = race->state;
	u64 delay = draw_delay(race);

	if (!prepare_message(race, it))
		return false;
	if (plan->stretched && take_entry(race, it))
		return fail(race, FAULT_STRANGER, "wr_id", 0, it->entry.wr_id);
	if (aim(race, &it->message.wr, 0) && fire(race)) {
		pause_for(race, delay);
		if (!plan->stretched && take_entry(race, it)) {
			race->tally->early++;
			if (plan->loop == LOOP_ALWAYS_ARMS)
				arm(race, it);
		} else if (plan->control) {
			unsafe_loop(race, it);
		} else {
			safe_loop(race, it);
		}
	}
	return await_helpers(race) && finish_message(race, it) && (!it->armed || use_up_arm(race, it));
}

/* For a CQ whose arms have all had their events. Now and then it gets a completion, unarmed. */
static bool expect_no_event(struct race *race, struct events *it)
{
	if (!draw(race, 4) && !(prepare_message(race, it) &&
				post_sends(race, race->from, &it->message.wr) && finish_message(race, it)))
		return false;
	return !take_event(race, it) || fail(race, FAULT_EXTRA_EVENT, "", 0, 0);
}

/*
 * Every completion here has an arm and an event of its own, so no event can be a stale one. The next
 * arm comes either just before the post, or the moment that the last event has been fetched.
 */
static bool fetch_trial(struct race *race)
{
	struct events *it = race->state;
	bool rearm = draw(race, 2);

	if (race->plan->counts_events && !it->armed && !expect_no_event(race, it))
		return false;
	if (!prepare_message(race, it))
		return false;
	if (aim(race, &it->message.wr, draw_delay(race)) && (it->armed || arm(race, it)) &&
	    fire(race) && expect_event(race, it, "after the arm")) {
		if (!it->polled && !race->plan->tolerant)
			fail(race, FAULT_NO_ENTRY, "", 0, 0);
		else if (it->polled && rearm)
			arm(race, it);
		race->tally->in_window += now() - it->looked_ns <= 2 * race->plan->tight_ns;
	}
	return await_helpers(race) && finish_message(race, it);
}

static bool disarm_trial(struct race *race)
{
	use_up_arm(race, race->state);
	return false;
}

static void run_events(struct plan *plan, struct tally *tally, step *trial)
{
	struct events it = {
		.cq = plan->watch == WATCH_SEND ? qp_of(&plan->initiator)->send_cq :
						  qp_of(&plan->target)->recv_cq,
	};
	int descriptor = it.cq->channel->fd, flags = fcntl(descriptor, F_GETFL);

	fcntl(descriptor, F_SETFL, flags | O_NONBLOCK);
	run(plan, tally, trial, &it);
	if (it.armed && !tally->fault) {
		u64 threads = plan->threads;

		plan->threads = 1;
		run(plan, tally, disarm_trial, &it);
		plan->threads = threads;
	}
	fcntl(descriptor, F_SETFL, flags);
}

EXPORTED void race_loop(struct plan *plan, struct tally *tally)
{
	run_events(plan, tally, loop_trial);
}

EXPORTED void race_fetch(struct plan *plan, struct tally *tally)
{
	run_events(plan, tally, fetch_trial);
}
