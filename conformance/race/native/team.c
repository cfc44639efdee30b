/* Pinned threads, deadlines and faults. Thread 0 leads; the others do the jobs that it hands out. */
#include "engine.h"

#include <pthread.h>

enum {
	SPINS_PER_LOOK_AT_THE_CLOCK = 16,
	HOT_SPINS = 20000,
	LONGEST_STEP_NS = 50000000,
};

struct member {
	struct race *race;
	step *trial;
	unsigned number;
	pthread_t thread;
};

/* Only the first fault is kept. */
bool fail(struct race *race, enum fault_kind kind, const char *what, u64 expected, u64 seen)
{
	struct tally *tally = race->tally;

	if (atomic_exchange(&race->failed, true))
		return false;
	tally->fault = kind;
	tally->what = (uintptr_t)what;
	tally->expected = expected;
	tally->seen = seen;
	tally->op = race->current ? race->current->wr.opcode : (u64)NO_OP;
	if (race->current) {
		tally->size = race->current->data.size;
		tally->flags = race->current->wr.send_flags;
	}
	return false;
}

/*
 * One turn of a spin; false once the time is up. It yields now and then, because a software device
 * may need this CPU. A stall of this thread counts as one short step, so that a paused guest does
 * not use up the device's time.
 */
bool waiting(struct race *race, struct wait *wait)
{
	u64 time, passed;

	if (++wait->spins % SPINS_PER_LOOK_AT_THE_CLOCK && !race->plan->one_cpu)
		return true;
	if (!wait->left_ns || atomic_load_explicit(&race->failed, memory_order_relaxed))
		return false;
	time = now();
	if (!wait->last_ns)
		wait->last_ns = wait->yielded_ns = time;
	passed = time - wait->last_ns < LONGEST_STEP_NS ? time - wait->last_ns : LONGEST_STEP_NS;
	wait->left_ns -= passed < wait->left_ns ? passed : wait->left_ns;
	wait->last_ns = time;
	if (race->plan->one_cpu || time - wait->yielded_ns > race->plan->yield_ns) {
		sched_yield();
		wait->yielded_ns = now();
	}
	return true;
}

void pause_for(struct race *race, u64 ns)
{
	u64 time, end, yielded;

	if (!ns)
		return;
	time = yielded = now();
	for (end = time + ns; time < end; time = now()) {
		if (time - yielded > race->plan->yield_ns &&
		    (end - time > race->plan->yield_ns || race->plan->one_cpu)) {
			sched_yield();
			yielded = now();
		}
	}
}

static bool await_count(struct race *race, atomic_uint *counter, unsigned count)
{
	/* Longer than any wait that the awaited thread may itself be in. */
	struct wait wait = { .left_ns = 3 * race->plan->timeout_ns };

	while (atomic_load_explicit(counter, memory_order_acquire) < count)
		if (!waiting(race, &wait))
			return fail(race, FAULT_UNSEEN, "another thread's verbs call to return", 0, 0);
	return true;
}

static void begin_job(struct race *race, job *work)
{
	race->job = work;
	atomic_store(&race->arrivals, 0);
	atomic_store(&race->fired, false);
	atomic_store(&race->jobs_done, 0);
	atomic_fetch_add(&race->jobs_begun, 1);
}

/* Even after a fault: the helpers use the leader's stack, and all their waits end. */
bool await_helpers(struct race *race)
{
	unsigned helpers = race->plan->threads - 1;

	if (!await_count(race, &race->jobs_done, helpers))
		while (atomic_load(&race->jobs_done) < helpers)
			sched_yield();
	return !atomic_load(&race->failed);
}

bool together(struct race *race, job *work)
{
	begin_job(race, work);
	work(race, 0);
	return await_helpers(race);
}

/* A barrier, passed twice: after the first, all threads are known to be on their CPUs. */
bool meet(struct race *race, unsigned *meetings)
{
	for (int pass = 0; pass < 2; pass++) {
		atomic_fetch_add(&race->arrivals, 1);
		if (!await_count(race, &race->arrivals, ++*meetings * race->plan->threads))
			return false;
	}
	return true;
}

static void post_when_fired(struct race *race, unsigned thread)
{
	struct wait wait = { .left_ns = 3 * race->plan->timeout_ns };
	unsigned hot = race->plan->one_cpu ? 0 : HOT_SPINS;

	(void)thread;
	atomic_store(&race->arrivals, 1);
	while (!atomic_load_explicit(&race->fired, memory_order_acquire)) {
		if (hot)
			hot--;
		else if (!waiting(race, &wait))
			return;
	}
	post_aimed(race);
}

/* Gets ready for `fire`. Follow it with `await_helpers`, whatever happens in between. */
bool aim(struct race *race, struct ibv_send_wr *list, u64 delay_ns)
{
	race->aimed = list;
	race->aimed_delay_ns = delay_ns;
	if (race->plan->threads == 1)
		return true;
	begin_job(race, post_when_fired);
	return await_count(race, &race->arrivals, 1);
}

static void help(struct race *race, unsigned number)
{
	unsigned done = 0;

	while (!atomic_load(&race->over)) {
		if (atomic_load(&race->jobs_begun) == done) {
			sched_yield();
			continue;
		}
		race->job(race, number);
		done++;
		atomic_fetch_add(&race->jobs_done, 1);
	}
}

static void lead(struct race *race, step *trial)
{
	const struct plan *plan = race->plan;
	u64 end = now() + plan->budget_ns;

	do {
		race->current = NULL;
		race->tally->trials++;
	} while (trial(race) && race->tally->trials < plan->trials && now() < end);
}

static void *live(void *argument)
{
	struct member *member = argument;

	if (member->number)
		help(member->race, member->number);
	else
		lead(member->race, member->trial);
	return NULL;
}

static int start_pinned(struct member *member)
{
	pthread_attr_t attributes;
	cpu_set_t cpus;
	int code;

	CPU_ZERO(&cpus);
	CPU_SET(member->race->plan->cpus[member->number], &cpus);
	pthread_attr_init(&attributes);
	pthread_attr_setaffinity_np(&attributes, sizeof(cpus), &cpus);
	code = pthread_create(&member->thread, &attributes, live, member);
	pthread_attr_destroy(&attributes);
	/* Where pinning is refused, the race only hits less often. */
	return code ? pthread_create(&member->thread, NULL, live, member) : 0;
}

/* Makes the plan's trials, until the first fault or the end of its time. */
void run(struct plan *plan, struct tally *tally, step *trial, void *state)
{
	struct race race = {
		.plan = plan, .tally = tally, .state = state,
		.from = &plan->initiator, .to = &plan->target,
	};
	struct member members[MOST_THREADS];
	unsigned first = plan->threads;

	for (; first; first--) {
		struct member *member = &members[first - 1];
		int code;

		*member = (struct member){ .race = &race, .trial = trial, .number = first - 1 };
		code = start_pinned(member);
		if (code) {
			fail(&race, FAULT_SYSTEM, "start a thread", 0, code);
			break;
		}
	}
	if (!first)
		pthread_join(members[first++].thread, NULL);
	atomic_store(&race.over, true);
	for (; first < plan->threads; first++)
		pthread_join(members[first].thread, NULL);
}

EXPORTED int race_has_atomic_write(void)
{
#ifdef HAVE_ATOMIC_WRITE
	return 1;
#else
	return 0;
#endif
}
