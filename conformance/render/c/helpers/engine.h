/* Running the race engine, whose source comes ahead of these. */

/* No two atomics may have changed the word from the same value, and no add may be lost. */
static void contend_and_judge(struct plan *plan, struct tally *tally)
{
	static struct record history[MOST_LANES * 48];
	volatile u64 *word = AT(u64, plan->word.address);

	plan->history = (uintptr_t)history, plan->trials = plan->lane_count * 48;
	for (u64 end = now() + plan->budget_ns; !tally->fault && now() < end;) {
		tally->cpu_adds = 0;
		race_contend(plan, tally);
		for (u64 i = 0; !tally->fault && i < plan->trials; i++) {
			plan->word_value += history[i].added;
			for (u64 j = 0; j < i && history[i].added; j++)
				CHECK(!history[j].added || history[j].old != history[i].old);
		}
		plan->word_value += tally->cpu_adds;
		for (u64 due = now() + plan->short_timeout_ns; !tally->fault &&
		     swapped_if(plan->swap_word, *word) != plan->word_value;)
			CHECK(now() < due);
	}
}

/* Runs a race for a second, on CPUs that change from one attempt to the next. */
static int race_fault(void (*race)(struct plan *, struct tally *), struct plan *plan)
{
	long cpus = sysconf(_SC_NPROCESSORS_ONLN);
	struct tally tally = { 0 };

	for (int i = 0; i < MOST_THREADS; i++)
		plan->cpus[i] = (now() / 1000000000 + i) % cpus;
	plan->one_cpu = cpus == 1, plan->trials = 1ull << 40, plan->budget_ns = 1000000000;
	plan->word_value = swapped_if(plan->swap_word, *AT(u64, plan->word.address));
	plan->random += getpid();
	race(plan, &tally);
	NEED(tally.fault != FAULT_LOST && tally.fault != FAULT_SYSTEM);
	if (tally.fault)
		fprintf(stderr, "fault_kind %d (%s) in trial %llu: expected %#llx, seen %#llx\n",
			(int)tally.fault, AT(char, tally.what), (unsigned long long)tally.trials,
			(unsigned long long)tally.expected, (unsigned long long)tally.seen);
	return tally.fault;
}
