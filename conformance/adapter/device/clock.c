/* Timers, and the delays that make the adapter as awkward as hardware may be. */
#include "adapter.h"

#include <time.h>

/* Sleeping for less would only oversleep. */
enum { SHORTEST_SLEEP = 4 * US, LONGEST_TURN = 50 * US };

static TAILQ_HEAD(, timer) timers = TAILQ_HEAD_INITIALIZER(timers);
static unsigned short draws[3];

u64 now(void)
{
	struct timespec time;

	clock_gettime(CLOCK_MONOTONIC, &time);
	return (u64)time.tv_sec * 1000 * MS + time.tv_nsec;
}

void seed_draws(u64 seed)
{
	seed *= 0x9e3779b97f4a7c15;
	memcpy(draws, (u8 *)&seed + 2, sizeof(draws));
}

u64 draw(u64 below)
{
	return erand48(draws) * below;
}

/* Mostly prompt or nearly so, and now and then later than a hasty program allows for. */
u64 awkward_delay(void)
{
	u64 lot = draw(1000);

	return lot < 600 ? 0 : draw(lot < 950 ? 20 * US : lot < 998 ? 100 * US : 1 * MS);
}

/* Firmware does the flushing, and can take over 20 ms (google/rdma-unit-test waits for that). */
u64 flush_delay(void)
{
	return draw(8) ? draw(500 * US) : 15 * MS + draw(15 * MS);
}

void cancel_timer(struct timer *timer)
{
	if (timer->due)
		TAILQ_REMOVE(&timers, timer, link);
	timer->due = 0;
}

void set_timer(struct timer *timer, u64 due)
{
	struct timer *later;

	if (timer->due && timer->due <= due)
		return;
	cancel_timer(timer);
	timer->due = due;
	TAILQ_FOREACH(later, &timers, link) {
		if (later->due > due) {
			TAILQ_INSERT_BEFORE(later, timer, link);
			return;
		}
	}
	TAILQ_INSERT_TAIL(&timers, timer, link);
}

u64 fire_timers(void)
{
	u64 began = now();
	struct timer *first;

	while ((first = TAILQ_FIRST(&timers))) {
		u64 time = now();

		if (first->due > time + SHORTEST_SLEEP || time > began + LONGEST_TURN)
			return first->due;
		if (first->due <= time) {
			cancel_timer(first);
			first->fire(first);
		}
	}
	return 0;
}
