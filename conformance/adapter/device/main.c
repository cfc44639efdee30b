/* Usage: adapter mlx4|mlx5 FOLDER SYSFS-DEVICE SEED. It says "ready", and serves until SIGTERM. */
#include "adapter.h"

#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <stdio.h>
#include <sys/epoll.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/un.h>

const struct family *family;

static int listener, stores, sockets;
static volatile sig_atomic_t ended;

static void take_stores(void)
{
	struct store batch[32];
	ssize_t size;

	do {
		size = read(stores, batch, sizeof(batch));
		for (const struct store *it = batch; (char *)it - (char *)batch < size; it++) {
			struct context *context = any_object(CONTEXT, it->context);
			const u8 *code = it->data;

			if (!it->size)
				die("the library wrote to a UAR with an instruction that the model does not "
				    "know: %02x %02x %02x %02x", code[0], code[1], code[2], code[3]);
			if (context && it->size <= MOST_STORED_BYTES)
				family->store(context, it);
		}
	} while (size == sizeof(batch));
}

static void send_reply(int socket, struct reply reply, int descriptor)
{
	_Alignas(struct cmsghdr) char control[CMSG_SPACE(sizeof(int))] = { 0 };
	struct cmsghdr *rights = (struct cmsghdr *)control;
	struct msghdr message = { .msg_iov = &(struct iovec){ &reply, sizeof(reply) }, .msg_iovlen = 1 };

	if (descriptor >= 0) {
		*rights = (struct cmsghdr){ .cmsg_len = CMSG_LEN(sizeof(int)),
					    .cmsg_level = SOL_SOCKET,
					    .cmsg_type = SCM_RIGHTS };
		memcpy(CMSG_DATA(rights), &descriptor, sizeof(int));
		message.msg_control = control;
		message.msg_controllen = sizeof(control);
	}
	sendmsg(socket, &message, MSG_DONTWAIT);
	if (descriptor >= 0)
		close(descriptor);
}

/* The first line is the adapter's sign of life. */
static void send_notes(int socket, pid_t group)
{
	char text[8192] = "\n";

	send(socket, text, 1 + take_notes(group, text + 1, sizeof(text) - 1), MSG_DONTWAIT);
}

static void serve(struct context *context)
{
	_Alignas(struct cmsghdr) char control[CMSG_SPACE(sizeof(int))];
	_Alignas(u64) u32 command[MOST_COMMAND_BYTES / 4] = { 0 };
	struct msghdr message = { .msg_iov = &(struct iovec){ command, sizeof(command) },
				  .msg_iovlen = 1,
				  .msg_control = control,
				  .msg_controllen = sizeof(control) };
	ssize_t size = recvmsg(context->socket, &message, 0);
	struct reply reply = { .context = context->object.number };
	int descriptor = -1;

	take_stores(); /* they were made before the command */
	if (size > 0 && message.msg_flags & MSG_CTRUNC)
		die("out of file descriptors. Raise `ulimit -n`");
	if (size > 0 && message.msg_controllen)
		memcpy(&context->memory, CMSG_DATA((struct cmsghdr *)control), sizeof(int));
	if (size <= 0 || command[0] == COMMAND_CLOSE) {
		send_reply(context->socket, reply, -1);
		free_context(context);
	} else if (command[0] == COMMAND_TAKE_NOTES) {
		send_notes(context->socket, command[1]);
	} else {
		reply.error = run_command(context, (u8 *)command, size, &descriptor);
		send_reply(context->socket, reply, descriptor);
	}
}

static void watch(int socket, struct context *context)
{
	struct epoll_event event = { EPOLLIN, { .ptr = context } };

	if (socket < 0 || epoll_ctl(sockets, EPOLL_CTL_ADD, socket, &event))
		die("cannot watch a socket: %m");
}

static void serve_sockets(void)
{
	struct epoll_event events[16];
	int count = epoll_wait(sockets, events, COUNT(events), 0);

	for (int at = 0; at < count; at++) {
		if (events[at].data.ptr) {
			serve(events[at].data.ptr);
		} else {
			int socket = accept(listener, NULL, NULL);

			watch(socket, socket < 0 ? NULL : new_context(socket));
		}
	}
}

static void open_folder(const char *folder)
{
	struct sockaddr_un address = { AF_UNIX, COMMAND_SOCKET };

	if (chdir(folder) || mkfifo(STORE_FIFO, 0600) ||
	    (stores = open(STORE_FIFO, O_RDWR | O_NONBLOCK)) < 0 || (sockets = epoll_create1(0)) < 0 ||
	    (listener = socket(AF_UNIX, SOCK_SEQPACKET, 0)) < 0 ||
	    bind(listener, (struct sockaddr *)&address, sizeof(address)) || listen(listener, 128))
		die("cannot set up %s: %m", folder);
	watch(listener, NULL);
}

/* Programs spin while they wait for us. So wake on time, and ask to be run first when awake. */
static void be_prompt(void)
{
	struct {
		u32 size, policy;
		u64 flags;
		int32_t nice;
		u32 priority;
		u64 slice, deadline, period;
	} scheduling = { sizeof(scheduling), .nice = getpriority(PRIO_PROCESS, 0), .slice = 100 * US };

	prctl(PR_SET_TIMERSLACK, 1);
	syscall(SYS_sched_setattr, 0, &scheduling, 0); /* Linux heeds the slice from 6.12 on */
}

static void allow_many_files(void)
{
	struct rlimit files;

	getrlimit(RLIMIT_NOFILE, &files);
	files.rlim_cur = files.rlim_max;
	setrlimit(RLIMIT_NOFILE, &files);
}

static void end(int signal)
{
	ended = signal;
}

int main(int count, char **arguments)
{
	sigset_t terminate, usual;

	if (count != 5)
		die("usage: adapter mlx4|mlx5 FOLDER SYSFS-DEVICE SEED");
	family = strcmp(arguments[1], "mlx4") ? &mlx5 : &mlx4;
	read_port(arguments[3]);
	open_folder(arguments[2]);
	seed_draws(strtoull(arguments[4], NULL, 10));
	be_prompt();
	allow_many_files();
	signal(SIGPIPE, SIG_IGN);
	signal(SIGTERM, end);
	sigemptyset(&terminate);
	sigaddset(&terminate, SIGTERM);
	sigprocmask(SIG_BLOCK, &terminate, &usual);
	puts("ready");
	fflush(stdout);
	while (!ended) {
		struct pollfd inputs[] = { { stores, POLLIN, 0 }, { sockets, POLLIN, 0 } };
		u64 due = fire_timers(), time = now(), wait = due > time ? due - time : 0;
		struct timespec timeout = { wait / (1000 * MS), wait % (1000 * MS) };

		if (ppoll(inputs, COUNT(inputs), due ? &timeout : NULL, &usual) <= 0)
			continue;
		if (inputs[0].revents)
			take_stores();
		if (inputs[1].revents)
			serve_sockets();
	}
	return EXIT_SUCCESS;
}
