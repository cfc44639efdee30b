/* A reproducer gets those of these blocks that it uses. Each may use the ones above it. */

enum { HELD, BROKEN, CANNOT_TELL };
static const char *initiator_device, *target_device;

#define END(status, why) (fprintf(stderr, "line %d: not so: %s\n", __LINE__, why), exit(status))

#define CHECK(...) ((__VA_ARGS__) ? (void)0 : END(BROKEN, #__VA_ARGS__)) /* the rule */

#define NEED(...) ((__VA_ARGS__) ? (void)0 : END(CANNOT_TELL, #__VA_ARGS__)) /* what it rests on */

#define HELD_IF(...) ((__VA_ARGS__) ? exit(HELD) : (void)0)

#define SGE(at, length, lkey) &(struct ibv_sge){ (uintptr_t)(at), length, lkey }

#define ALL_REMOTE_ACCESS (IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_ATOMIC)

#define EX(qp) ibv_qp_to_qp_ex(qp)

/* Destroys an object, and leaves a copy in its place for the sake of its keys or its number. */
#define REMEMBERING(destroy, object) \
	({ void *copy = memcpy(calloc(1, sizeof(*object)), object, sizeof(*object)); \
	   int refusal = destroy(object); object = copy; refusal; })

static long n;

static int code;

static int bad_index;

static double clock_started;

static struct ibv_send_wr *bad_send;

static struct ibv_recv_wr *bad_recv;

static struct ibv_qp_attr attr;

static struct ibv_qp_init_attr_ex init;

static struct ibv_srq_init_attr srq_init;

static struct ibv_wc wc[MOST_COMPLETIONS];

static double seconds_now(void)
{
	struct timespec time;

	clock_gettime(CLOCK_MONOTONIC, &time);
	return time.tv_sec + time.tv_nsec / 1e9;
}

static bool is_readable(int fd, double seconds)
{
	return poll(&(struct pollfd){ .fd = fd, .events = POLLIN }, 1, seconds * 1000 + 0.999) > 0;
}

static struct ibv_context *open_device(const char *name)
{
	for (struct ibv_device **each = ibv_get_device_list(NULL); each && *each; each++)
		if (!strcmp(ibv_get_device_name(*each), name))
			return ibv_open_device(*each);
	return NULL;
}

/* The index of the port's last GID for an IPv4 address, or else of its last one. */
static int find_gid(struct ibv_context *context, union ibv_gid *found)
{
	union ibv_gid gid;
	int chosen = -1;

	for (int i = 0; i < 16; i++)
		if (!ibv_query_gid(context, PORT, i, &gid) && gid.global.interface_id &&
		    (chosen < 0 || !gid.global.subnet_prefix || found->global.subnet_prefix))
			chosen = i, *found = gid;
	return chosen;
}

static struct ibv_ah_attr path(struct ibv_context *from, struct ibv_context *to,
			       struct ibv_ah_attr ah)
{
	struct ibv_port_attr port;

	NEED(!ibv_query_port(to, PORT, &port));
	ah.port_num = PORT, ah.dlid += port.lid;
	ah.is_global |= port.link_layer == IBV_LINK_LAYER_ETHERNET;
	ah.grh.sgid_index = find_gid(from, &ah.grh.dgid);
	find_gid(to, &ah.grh.dgid);
	return ah;
}

/* A group that the fabric is not told of, so that only this port's own QPs hear it. */
static struct rdma_ud_param *local_group(struct ibv_context *context, int number, uint32_t qkey)
{
	struct rdma_ud_param *group = calloc(1, sizeof(*group));
	uint8_t high = number >> 8, low = number;
	union ibv_gid four = { { [10] = 0xff, 0xff, 239, 193, high, low } };
	union ibv_gid six = { { 0xff, 0x15, [13] = high, [15] = low } }, own;

	group->ah_attr = (struct ibv_ah_attr){ .dlid = 0xff00 | low, .is_global = 1, .port_num = PORT,
		.grh = { .sgid_index = find_gid(context, &own), .hop_limit = 1 } };
	group->ah_attr.grh.dgid = memcmp(&own, &four, 12) ? six : four;
	group->qp_num = 0xffffff, group->qkey = qkey;
	return group;
}

static uint8_t *map_memory(size_t length)
{
	void *at = mmap(NULL, length, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);

	return at == MAP_FAILED ? NULL : at;
}

/* Leaves this series of words in the blocks that malloc will hand out next. */
static void fill_heap(uint32_t first, uint32_t step)
{
	static void *volatile blocks[1024];
	int count = 0;

	for (size_t size = 24; size <= 1032; size += 16)
		for (int i = 0; i < (size < 1024 ? 8 : 512); i++) {
			volatile uint32_t *block = blocks[count++] = malloc(size < 1024 ? size : 1024);

			for (size_t word = 0; word < size / 4 && word < 256; word++)
				block[word] = first + step * word;
		}
	for (int i = 0; i < count - 1; i++) /* the last keeps the rest from going back to the system */
		free(blocks[i]);
}

enum { INVERTED = 1 << 30 };

/* Every message is a slice of this pattern, which has no 0, no blank and no guard byte. */
static uint8_t pattern(uint32_t at)
{
	uint32_t a = at % INVERTED % 1021, b = 1021 + at % INVERTED % 1031;
	uint8_t byte = (a * a * a * 2654435761u ^ b * b * b * 2654435761u) >> 24;

	return (byte && byte != 0xee && byte != 0xa5 ? byte : byte ^ 0x3c) ^ -(at / INVERTED);
}

static void put_pattern(uint8_t *at, size_t length, uint32_t start)
{
	while (length--)
		at[length] = pattern(start + length);
}

static bool has_pattern(const volatile uint8_t *at, long length, uint32_t start)
{
	while (length-- && at[length] == pattern(start + length))
		;
	return length < 0;
}

static bool has_only(const volatile uint8_t *at, long length, uint8_t byte)
{
	while (length-- && at[length] == byte)
		;
	return length < 0;
}

/* Blank bytes, with guard bytes on both sides. */
static void new_buffer(uint8_t *at, size_t length)
{
	memset(at - 64, 0xa5, length + 128);
	memset(at, 0xee, length);
}

static void new_message(uint8_t *at, size_t length, uint32_t start)
{
	new_buffer(at, length);
	put_pattern(at, length, start);
}

static bool has_guards(const uint8_t *at, size_t length)
{
	return has_only(at - 64, 64, 0xa5) && has_only(at + length, 64, 0xa5);
}

static void invert(uint8_t *at, size_t length)
{
	while (length--)
		at[length] ^= 0xff;
}

static void put_word(uint8_t *at, uint64_t value)
{
	memcpy(at, &(uint64_t){ htole64(value) }, 8);
}

static uint64_t word_at(const uint8_t *at)
{
	return le64toh(*(uint64_t *)memcpy(&(uint64_t){ 0 }, at, 8));
}

static int await_change(const uint8_t *at, size_t length, const char *before, double seconds)
{
	for (double end = seconds_now() + seconds; !memcmp(at, before, length);)
		if (seconds_now() > end)
			return 0;
	return 1;
}

/* The list that is being built. It is wiped as soon as it has been posted. */
static struct ibv_sge sges[1 << 16];
static int sge_count, sges_taken, wr_count;

static void add_sge(void *at, uint32_t length, uint32_t lkey)
{
	sges[sge_count++] = (struct ibv_sge){ (uintptr_t)at, length, lkey };
}

static void wipe_list(void *requests, size_t size)
{
	memset(requests, 0, wr_count * size);
	memset(sges, 0, sge_count * sizeof(*sges));
	sge_count = sges_taken = wr_count = 0;
}

static struct ibv_send_wr send_list[1 << 15];

static void add_send(struct ibv_send_wr wr)
{
	wr.sg_list = sges + sges_taken, wr.num_sge = sge_count - sges_taken, sges_taken = sge_count;
	wr.next = send_list + wr_count + 1;
	send_list[wr_count++] = wr;
}

static int post_send_list(struct ibv_qp *qp)
{
	struct ibv_send_wr *bad = send_list[wr_count - 1].next = NULL;
	int refusal = ibv_post_send(qp, send_list, &bad);

	bad_index = bad >= send_list && bad < send_list + wr_count ? bad - send_list : -1;
	wipe_list(send_list, sizeof(*bad));
	return refusal;
}

static struct ibv_recv_wr recv_list[1 << 15];

static void add_recv(uint64_t wr_id)
{
	recv_list[wr_count] = (struct ibv_recv_wr){ wr_id, recv_list + wr_count + 1,
						    sges + sges_taken, sge_count - sges_taken };
	sges_taken = sge_count, wr_count++;
}

static int post_recv_list(struct ibv_qp *qp, struct ibv_srq *srq)
{
	struct ibv_recv_wr *bad = recv_list[wr_count - 1].next = NULL;
	int refusal = qp ? ibv_post_recv(qp, recv_list, &bad) : ibv_post_srq_recv(srq, recv_list, &bad);

	bad_index = bad >= recv_list && bad < recv_list + wr_count ? bad - recv_list : -1;
	wipe_list(recv_list, sizeof(*bad));
	return refusal;
}

static int one_by_one(struct ibv_cq *cq, int most, struct ibv_wc *entries)
{
	int count = 0, more = 0;

	while (count < most && (more = ibv_poll_cq(cq, 1, entries + count)) > 0)
		count++;
	return more < 0 ? more : count;
}

/* A field that the CQ was not created with has no reader. */
#define FIELD(name) (cq->read_##name ? cq->read_##name(cq) : 0)

static struct ibv_wc current_entry(struct ibv_cq_ex *cq)
{
	struct ibv_wc it = { .wr_id = cq->wr_id, .status = cq->status, .qp_num = FIELD(qp_num) };

	if (!it.status) {
		it.opcode = FIELD(opcode), it.wc_flags = FIELD(wc_flags), it.byte_len = FIELD(byte_len);
		it.src_qp = FIELD(src_qp), it.slid = FIELD(slid), it.sl = FIELD(sl);
		it.dlid_path_bits = FIELD(dlid_path_bits);
		it.imm_data = it.wc_flags & IBV_WC_WITH_IMM ? FIELD(imm_data) : 0;
	}
	return it;
}

static int start_poll(struct ibv_cq *cq, struct ibv_wc *entry)
{
	int error = ibv_start_poll((struct ibv_cq_ex *)cq, &(struct ibv_poll_cq_attr){ 0 });

	if (!error)
		*entry = current_entry((struct ibv_cq_ex *)cq);
	return error == ENOENT ? 0 : error ? -1 : 1;
}

static int finish_poll(struct ibv_cq *cq, int count, int most, struct ibv_wc *entries)
{
	int error = 0;

	while (count < most && !(error = ibv_next_poll((struct ibv_cq_ex *)cq)))
		entries[count++] = current_entry((struct ibv_cq_ex *)cq);
	ibv_end_poll((struct ibv_cq_ex *)cq);
	return !error || error == ENOENT ? count : -1;
}

static int by_start_poll(struct ibv_cq *cq, int most, struct ibv_wc *entries)
{
	int count = start_poll(cq, entries);

	return count > 0 ? finish_poll(cq, 1, most, entries) : count;
}

/* Fills wc until it has `least` entries or the time is up. Returns how many; or -1 for a fault. */
static int poll_until(int (*take)(struct ibv_cq *, int, struct ibv_wc *), struct ibv_cq *cq,
		      int least, int most, double seconds)
{
	double end = seconds_now() + seconds;
	int count = 0, more;

	wc[most].wr_id = 0x5a5a5a5a;
	while ((more = take(cq, most - count, wc + count)) >= 0 && (count += more) < least &&
	       seconds_now() < end)
		sched_yield();
	return more < 0 || count > most || wc[most].wr_id != 0x5a5a5a5a ? -1 : count;
}

#define poll_cq(take, cq, count, seconds) poll_until(take, cq, count, count, seconds)

static struct ibv_cq *event_cq;
static void *event_context;

static int get_cq_event(struct ibv_comp_channel *channel, double seconds)
{
	if (!is_readable(channel->fd, seconds))
		return 0;
	return ibv_get_cq_event(channel, &event_cq, &event_context) ? -1 : 1;
}

static int get_and_ack_cq_event(struct ibv_comp_channel *channel, double seconds)
{
	int count = get_cq_event(channel, seconds);

	if (count > 0)
		ibv_ack_cq_events(event_cq, 1);
	return count;
}

/* Whether an event of these kinds comes about this QP, CQ or SRQ. Others are kept for later. */
static int get_async_event(struct ibv_context *context, void *element, int kinds, double seconds)
{
	static struct ibv_async_event events[1024];
	static int count;

	for (int i = 0; i < 1024; i++) {
		if (i == count) {
			if (!is_readable(context->async_fd, seconds))
				return 0;
			if (ibv_get_async_event(context, &events[count]))
				return -1;
			ibv_ack_async_event(&events[count++]);
		}
		if (events[i].element.qp == element && kinds >> events[i].event_type & 1)
			return events[i].element.qp = NULL, 1;
	}
	return 0;
}

static pthread_t destroyer;
static _Atomic int destroyed;

static void *destroy_cq(void *cq)
{
	code = ibv_destroy_cq(cq);
	destroyed = 1;
	return NULL;
}

static int cq_is_destroyed(double seconds)
{
	for (double end = seconds_now() + seconds; !destroyed && seconds_now() < end;)
		usleep(1000);
	return destroyed;
}

struct manager {
	struct rdma_event_channel *channel;
	struct rdma_cm_id *bound, *id; /* to an address of the device; and that of the connection */
	struct rdma_cm_event event;    /* the latest */
};

/* Tries the host's addresses, those of IPv4 first, until one belongs to the device. */
static bool cm_bind(struct manager *cm, const char *device, enum rdma_port_space space)
{
	struct ifaddrs *all;

	NEED(!getifaddrs(&all));
	for (int family = AF_INET; family <= AF_INET6; family += AF_INET6 - AF_INET)
		for (struct ifaddrs *each = all; each; each = each->ifa_next) {
			if (!each->ifa_addr || each->ifa_addr->sa_family != family)
				continue;
			NEED(!rdma_create_id(cm->channel, &cm->bound, NULL, space));
			if (!rdma_bind_addr(cm->bound, each->ifa_addr) && cm->bound->verbs &&
			    !strcmp(ibv_get_device_name(cm->bound->verbs->device), device))
				return (cm->id = cm->bound);
			rdma_destroy_id(cm->bound);
		}
	return false;
}

static struct manager *cm_create(struct ibv_context *context)
{
	struct manager *cm = calloc(1, sizeof(*cm));
	bool is_iwarp = context->device->transport_type == IBV_TRANSPORT_IWARP;

	NEED(cm->channel = rdma_create_event_channel());
	NEED(cm_bind(cm, ibv_get_device_name(context->device), is_iwarp ? RDMA_PS_TCP : RDMA_PS_UDP));
	return cm;
}

static void cm_destroy(struct manager *cm)
{
	if (cm->id != cm->bound)
		rdma_destroy_id(cm->id);
	rdma_destroy_id(cm->bound);
	rdma_destroy_event_channel(cm->channel);
}

/* Whether this event comes. Others are passed over. */
static int cm_await(struct manager *cm, enum rdma_cm_event_type kind, double seconds)
{
	struct rdma_cm_event *event;

	while (is_readable(cm->channel->fd, seconds) && !rdma_get_cm_event(cm->channel, &event)) {
		cm->event = *event;
		rdma_ack_cm_event(event);
		if (cm->event.event == RDMA_CM_EVENT_CONNECT_RESPONSE)
			cm->event.event = RDMA_CM_EVENT_ESTABLISHED;
		if (cm->event.event == kind)
			return 1;
	}
	return 0;
}

static struct sockaddr *cm_listen(struct manager *cm)
{
	return rdma_listen(cm->bound, 1) ? NULL : rdma_get_local_addr(cm->bound);
}

#define CONNECTION(qp, reads) \
	&(struct rdma_conn_param){ .responder_resources = reads, .initiator_depth = reads, \
				   .qp_num = qp->qp_num }

static int cm_connect(struct manager *cm, struct sockaddr *to, struct ibv_qp *qp, int reads)
{
	return rdma_resolve_addr(cm->id, NULL, to, 2000) ||
	       !cm_await(cm, RDMA_CM_EVENT_ADDR_RESOLVED, 10) || rdma_resolve_route(cm->id, 2000) ||
	       !cm_await(cm, RDMA_CM_EVENT_ROUTE_RESOLVED, 10) ||
	       rdma_connect(cm->id, CONNECTION(qp, reads));
}

static int cm_accept(struct manager *cm, struct ibv_qp *qp, int reads)
{
	return !cm_await(cm, RDMA_CM_EVENT_CONNECT_REQUEST, 10) ||
	       rdma_accept(cm->id = cm->event.id, CONNECTION(qp, reads));
}

/* Joins 239.193.x.y or ff15::x:y, which stay on the local network. */
static struct rdma_ud_param *cm_join(struct manager *cm, int number)
{
	struct sockaddr_in four = { .sin_family = AF_INET, .sin_addr = { htonl(0xefc10000 | number) } };
	struct sockaddr_in6 six = { .sin6_family = AF_INET6,
		.sin6_addr.s6_addr = { 0xff, 0x15, [13] = number >> 8, [15] = number & 0xff } };
	bool is_four = rdma_get_local_addr(cm->id)->sa_family == AF_INET;

	if (rdma_join_multicast(cm->id, is_four ? (void *)&four : (void *)&six, NULL) ||
	    !cm_await(cm, RDMA_CM_EVENT_MULTICAST_JOIN, 10))
		return NULL;
	return memcpy(calloc(1, sizeof(cm->event.param)), &cm->event.param, sizeof(cm->event.param));
}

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

/* A fault may be rare, so attempts are made for some seconds, each in a process of its own. */
int main(int argc, char **argv)
{
	int result = CANNOT_TELL, spoilt = 0, status;
	double end = seconds_now() + atof(getenv("TRY_SECONDS") ?: "3");

	initiator_device = argc > 1 ? argv[1] : "", target_device = argv[argc - 1];
	NEED(argc > 1 && "usage: a.out DEVICE [TARGET_DEVICE]");
	do {
		if (!fork())
			attempt(), exit(HELD);
		NEED(wait(&status) > 0);
		status = WIFEXITED(status) && WEXITSTATUS(status) < 3 ? WEXITSTATUS(status) : IF_KILLED;
		result = status == CANNOT_TELL ? result : status;
		spoilt = status == CANNOT_TELL ? spoilt + 1 : 0;
	} while (result != BROKEN && spoilt < 20 && seconds_now() < end);
	puts((char *[]){ "the rule held", "the rule was broken", "cannot tell" }[result]);
	return result;
}
