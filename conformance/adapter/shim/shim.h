/* The preloaded layer that stands in for the kernel: sysfs, the uverbs file and the UAR pages. */
#ifndef ADAPTER_SHIM_H
#define ADAPTER_SHIM_H

/* Both would rename the functions that are defined here. */
#undef _FORTIFY_SOURCE
#undef _FILE_OFFSET_BITS
#define _GNU_SOURCE
#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdlib.h>
#include <string.h>
#include <sys/syscall.h>
#include <ucontext.h>
#include <unistd.h>

#include "../protocol.h"

/* The function that this layer hides. */
#define NEXT(name)                                                                    \
	({                                                                            \
		static _Atomic(void *) next_;                                         \
		void *found_ = atomic_load_explicit(&next_, memory_order_relaxed);    \
		if (!found_) {                                                        \
			found_ = dlsym(RTLD_NEXT, #name);                             \
			atomic_store_explicit(&next_, found_, memory_order_relaxed);  \
		}                                                                     \
		(__typeof__(&name))found_;                                            \
	})

#pragma GCC visibility push(hidden)

static inline int failing(int error)
{
	errno = error;
	return -1;
}

/* paths.c */
const char *model_folder(void);

/* uverbs_file.c */
int open_uverbs_file(void);

/* uar.c */
void *map_uar(int fifo, uint32_t context, uint32_t page);
bool unmap_uar(void *address);

/* x86.c */
struct move {
	enum { LOAD, STORE } direction;
	unsigned length, size; /* of the instruction, and of what it moves */
	uintptr_t address;
	uint64_t value; /* of a store */
	greg_t *target; /* of a load */
};
bool decode_move(greg_t *registers, struct move *move);

#pragma GCC visibility pop
#endif
