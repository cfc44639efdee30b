/*
 * Linked into a provider library. libgcov writes its counts when a process exits, and the processes
 * of cases end by _exit or are killed. So the counters themselves live in a file that all share.
 */
#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

#pragma GCC visibility push(hidden)
extern char counters_begin[], counters_end[]; /* of shared_counters.ld */

/* gcc's tables name it, and only libgcov would call it. */
void __gcov_merge_add(void);
void __gcov_merge_add(void) {}

__attribute__((constructor(101))) static void share_counters(void)
{
	const char *folder = getenv("RDMA_CONFORMANCE_COUNTERS");
	size_t size = counters_end - counters_begin;
	char path[PATH_MAX];
	int file;

	if (!folder)
		return;
	snprintf(path, sizeof(path), "%s/%s.counters", folder, COUNTERS_NAME);
	file = open(path, O_RDWR | O_CREAT | O_CLOEXEC, 0666);
	if (file < 0 || ftruncate(file, size) ||
	    mmap(counters_begin, size, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_FIXED, file, 0) ==
		    MAP_FAILED) {
		perror(path);
		abort();
	}
	close(file);
}
