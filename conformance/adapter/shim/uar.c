/*
 * The UAR pages, which hold the doorbells and the BlueFlame registers. Queues share registers,
 * so a page that the adapter polled would lose doorbells. Each store traps instead.
 */
#include "shim.h"

#include <pthread.h>
#include <signal.h>
#include <sys/mman.h>

enum { MOST_PAGES = 1 << 16 };

static struct uar {
	atomic_bool mapped;
	int fifo;
	uint32_t context, page;
} uars[MOST_PAGES];
static _Atomic(char *) arena;
static struct sigaction theirs; /* what the application wants done on SIGSEGV */

static struct uar *uar_at(uintptr_t address)
{
	uintptr_t index = (address - (uintptr_t)arena) / UAR_BYTES;

	return arena && index < MOST_PAGES && uars[index].mapped ? &uars[index] : NULL;
}

/* A trap is dear, so the loads and stores that follow in a BlueFlame copy share this one. */
static void carry_out(const struct uar *uar, uintptr_t start, greg_t *registers)
{
	struct store store = { uar->context, uar->page, start % UAR_BYTES, 0, { 0 } };
	struct move move;

	while (store.size < MOST_STORED_BYTES && decode_move(registers, &move)) {
		if (move.direction == STORE && move.address == start + store.size &&
		    store.size + move.size <= MOST_STORED_BYTES) {
			memcpy(store.data + store.size, &move.value, move.size);
			store.size += move.size;
		} else if (move.direction == LOAD && !uar_at(move.address)) {
			uint64_t value = 0;

			memcpy(&value, (void *)move.address, move.size);
			*move.target = value;
		} else {
			break;
		}
		registers[REG_RIP] += move.length;
	}
	if (!store.size)
		memcpy(store.data, (void *)registers[REG_RIP], 8);
	TEMP_FAILURE_RETRY(syscall(SYS_write, uar->fifo, &store, sizeof(store)));
	if (!store.size) { /* it fails once the adapter has ended, so that no device is blamed */
		while (syscall(SYS_write, uar->fifo, &store, sizeof(store)) > 0)
			;
		_exit(EXIT_FAILURE);
	}
}

static void pass_on(int number, siginfo_t *info, void *context)
{
	struct sigaction action = theirs;

	if (action.sa_handler == SIG_DFL || action.sa_handler == SIG_IGN) {
		NEXT(sigaction)(number, &(struct sigaction){ .sa_handler = SIG_DFL }, NULL);
		raise(number);
		return;
	}
	if (action.sa_flags & SA_RESETHAND)
		theirs.sa_handler = SIG_DFL;
	if (action.sa_flags & SA_SIGINFO)
		action.sa_sigaction(number, info, context);
	else
		action.sa_handler(number);
}

static void on_fault(int number, siginfo_t *info, void *context)
{
	uintptr_t address = (uintptr_t)info->si_addr;
	const struct uar *uar = info->si_code > 0 ? uar_at(address) : NULL;
	int saved = errno;

	if (uar)
		carry_out(uar, address, ((ucontext_t *)context)->uc_mcontext.gregs);
	else
		pass_on(number, info, context);
	errno = saved;
}

static void set_trap(void)
{
	struct sigaction ours = { .sa_sigaction = on_fault,
				  .sa_flags = SA_SIGINFO | SA_ONSTACK | SA_NODEFER };
	void *pages = mmap(NULL, (size_t)MOST_PAGES * UAR_BYTES, PROT_NONE,
			   MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);

	if (pages != MAP_FAILED && !NEXT(sigaction)(SIGSEGV, &ours, &theirs))
		arena = pages;
}

void *map_uar(int fifo, uint32_t context, uint32_t page)
{
	static pthread_once_t once = PTHREAD_ONCE_INIT;

	pthread_once(&once, set_trap);
	for (size_t index = 0; arena && index < MOST_PAGES; index++) {
		struct uar *uar = &uars[index];

		if (!uar->mapped && !atomic_exchange(&uar->mapped, true)) {
			uar->fifo = fifo;
			uar->context = context;
			uar->page = page;
			return arena + index * UAR_BYTES;
		}
	}
	errno = ENOMEM;
	return MAP_FAILED;
}

bool unmap_uar(void *address)
{
	struct uar *uar = uar_at((uintptr_t)address);

	if (uar)
		uar->mapped = false;
	return uar;
}

/* The application may want SIGSEGV too, as Python's faulthandler does. It gets what is not ours. */
int sigaction(int number, const struct sigaction *new, struct sigaction *old)
{
	if (number != SIGSEGV || !arena)
		return NEXT(sigaction)(number, new, old);
	struct sigaction before = theirs;

	if (new)
		theirs = *new;
	if (old)
		*old = before;
	return 0;
}

sighandler_t signal(int number, sighandler_t handler)
{
	struct sigaction action = { .sa_handler = handler };

	if (number != SIGSEGV)
		return NEXT(signal)(number, handler);
	return sigaction(number, &action, &action) ? SIG_ERR : action.sa_handler;
}

/* A thread that blocked SIGSEGV would die of its first doorbell. */
#define NEVER_BLOCKING_THE_TRAP(name)                                  \
	int name(int how, const sigset_t *set, sigset_t *old)          \
	{                                                              \
		sigset_t others;                                       \
                                                                       \
		if (!set || how == SIG_UNBLOCK)                        \
			return NEXT(name)(how, set, old);              \
		others = *set;                                         \
		sigdelset(&others, SIGSEGV);                           \
		return NEXT(name)(how, &others, old);                  \
	}

NEVER_BLOCKING_THE_TRAP(sigprocmask)
NEVER_BLOCKING_THE_TRAP(pthread_sigmask)
