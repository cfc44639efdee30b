/* Two QPs on a model's port, connected to each other, for the adapter's own tests. */
#define _GNU_SOURCE
#include <fcntl.h>
#include <infiniband/verbs.h>
#include <poll.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

#define CHECK(condition)                                                       \
	do {                                                                   \
		if (!(condition)) {                                            \
			fprintf(stderr, "%s:%d: %s\n", __FILE__, __LINE__, #condition); \
			exit(1);                                               \
		}                                                              \
	} while (0)

enum { ALL = IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_READ |
	     IBV_ACCESS_REMOTE_ATOMIC };
enum { HALF = 1 << 20, QUIET_MS = 60, NOTHING = -1 };

struct end {
	struct ibv_cq *cq;
	struct ibv_qp *qp;
	uint8_t *memory;
};

struct loop {
	/* Set these first. */
	enum ibv_qp_type type;
	int cq_size, rnr_retry, signal_all;
	struct ibv_srq *srq;

	struct ibv_context *context;
	struct ibv_pd *pd;
	struct ibv_mr *mr;
	struct ibv_comp_channel *channel;
	struct ibv_ah_attr path;
	struct end from, to;
};

static inline double seconds(void)
{
	struct timespec time;

	clock_gettime(CLOCK_MONOTONIC, &time);
	return time.tv_sec + time.tv_nsec / 1e9;
}

static inline void open_device(struct loop *loop)
{
	struct ibv_device **devices = ibv_get_device_list(NULL);
	struct ibv_port_attr port;

	CHECK(devices && devices[0] && (loop->context = ibv_open_device(devices[0])));
	ibv_free_device_list(devices);
	CHECK(loop->pd = ibv_alloc_pd(loop->context));
	CHECK(loop->channel = ibv_create_comp_channel(loop->context));
	loop->from.memory = calloc(2, HALF);
	loop->to.memory = loop->from.memory + HALF;
	for (int at = 0; at < HALF; at++)
		loop->from.memory[at] = at % 251 + 1;
	CHECK(loop->mr = ibv_reg_mr(loop->pd, loop->from.memory, 2 * HALF, ALL | IBV_ACCESS_MW_BIND));
	CHECK(!ibv_query_port(loop->context, 1, &port));
	loop->path = (struct ibv_ah_attr){ .dlid = port.lid, .port_num = 1, .is_global = !port.lid,
					   .grh = { .sgid_index = port.lid ? 0 : 3, .hop_limit = 1 } };
	CHECK(!ibv_query_gid(loop->context, 1, loop->path.grh.sgid_index, &loop->path.grh.dgid));
}

static inline int move_to(struct ibv_qp *qp, enum ibv_qp_state state)
{
	struct ibv_qp_attr attributes = { .qp_state = state, .en_sqd_async_notify = 1 };

	return ibv_modify_qp(qp, &attributes,
			     IBV_QP_STATE | (state == IBV_QPS_SQD ? IBV_QP_EN_SQD_ASYNC_NOTIFY : 0));
}

static inline enum ibv_qp_state state_of(struct ibv_qp *qp)
{
	struct ibv_qp_init_attr initial;
	struct ibv_qp_attr attributes;

	CHECK(!ibv_query_qp(qp, &attributes, IBV_QP_STATE, &initial));
	return attributes.qp_state;
}

static inline void make_ready(struct loop *loop, struct ibv_qp *qp, uint32_t peer)
{
	bool rc = qp->qp_type == IBV_QPT_RC, ud = qp->qp_type == IBV_QPT_UD;
	struct ibv_qp_attr it = {
		.qp_state = IBV_QPS_INIT, .port_num = 1, .qkey = 7, .qp_access_flags = ALL,
		.ah_attr = loop->path, .path_mtu = IBV_MTU_1024, .dest_qp_num = peer,
		.rq_psn = 0xfffffe, .sq_psn = 0xfffffe, .max_rd_atomic = 4, .max_dest_rd_atomic = 4,
		.min_rnr_timer = 20, .timeout = 11, .retry_cnt = 3, .rnr_retry = loop->rnr_retry,
	};

	CHECK(!ibv_modify_qp(qp, &it, IBV_QP_STATE | IBV_QP_PKEY_INDEX | IBV_QP_PORT |
					      (ud ? IBV_QP_QKEY : IBV_QP_ACCESS_FLAGS)));
	it.qp_state = IBV_QPS_RTR;
	CHECK(!ibv_modify_qp(qp, &it, IBV_QP_STATE |
		!ud * (IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN) |
		rc * (IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER)));
	it.qp_state = IBV_QPS_RTS;
	CHECK(!ibv_modify_qp(qp, &it, IBV_QP_STATE | IBV_QP_SQ_PSN |
		rc * (IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY | IBV_QP_MAX_QP_RD_ATOMIC)));
}

static inline void connect_loop(struct loop *loop)
{
	struct end *ends[] = { &loop->from, &loop->to };

	if (!loop->context)
		open_device(loop);
	for (int side = 0; side < 2; side++) {
		struct ibv_cq *cq = ibv_create_cq(loop->context, loop->cq_size ?: 63, NULL,
						  loop->channel, 0);
		struct ibv_qp_init_attr wish = { .send_cq = cq, .recv_cq = cq, .cap = { 32, 32, 2, 2, 100 },
						 .srq = side ? loop->srq : NULL,
						 .qp_type = loop->type ?: IBV_QPT_RC,
						 .sq_sig_all = loop->signal_all };

		CHECK((ends[side]->cq = cq) && (ends[side]->qp = ibv_create_qp(loop->pd, &wish)));
	}
	make_ready(loop, loop->from.qp, loop->to.qp->qp_num);
	make_ready(loop, loop->to.qp, loop->from.qp->qp_num);
}

static inline void post_receive(struct loop *loop, uint32_t length)
{
	struct ibv_sge entry = { (uintptr_t)loop->to.memory, length, loop->mr->lkey };
	struct ibv_recv_wr wr = { .sg_list = &entry, .num_sge = 1 }, *bad;

	CHECK(!(loop->srq ? ibv_post_srq_recv(loop->srq, &wr, &bad) :
			    ibv_post_recv(loop->to.qp, &wr, &bad)));
}

/* Fills in the local entry, and where it is still 0 the remote one. */
static inline void post(struct loop *loop, struct ibv_send_wr wr, uint32_t length)
{
	struct ibv_sge entry = { (uintptr_t)loop->from.memory, length, loop->mr->lkey };
	struct ibv_send_wr *bad;

	wr.sg_list = &entry;
	wr.num_sge = !!length;
	wr.send_flags |= IBV_SEND_SIGNALED;
	if (!wr.wr.rdma.remote_addr) {
		wr.wr.rdma.remote_addr = (uintptr_t)loop->to.memory;
		wr.wr.rdma.rkey = wr.wr.rdma.rkey ?: loop->mr->rkey;
	}
	CHECK(!ibv_post_send(loop->from.qp, &wr, &bad));
}

#define WR(op, ...) ((struct ibv_send_wr){ .opcode = IBV_WR_##op, __VA_ARGS__ })

static inline int status_within(struct ibv_cq *cq, double limit, struct ibv_wc *wc)
{
	for (double end = seconds() + limit; seconds() < end; usleep(50)) {
		if (ibv_poll_cq(cq, 1, wc))
			return wc->status;
	}
	return NOTHING;
}

static inline int next_status(struct ibv_cq *cq)
{
	return status_within(cq, 10, &(struct ibv_wc){ 0 });
}

static inline bool stays_empty(struct ibv_cq *cq)
{
	return status_within(cq, QUIET_MS / 1e3, &(struct ibv_wc){ 0 }) == NOTHING;
}

static inline void send_one(struct loop *loop, unsigned flags)
{
	post_receive(loop, 200);
	post(loop, WR(SEND, .send_flags = flags), 100);
	CHECK(next_status(loop->from.cq) == IBV_WC_SUCCESS);
}

static inline bool fetched_event(struct loop *loop, int milliseconds)
{
	struct ibv_cq *cq;
	void *context;

	if (!poll(&(struct pollfd){ loop->channel->fd, POLLIN, 0 }, 1, milliseconds))
		return false;
	CHECK(!ibv_get_cq_event(loop->channel, &cq, &context));
	ibv_ack_cq_events(cq, 1);
	return true;
}

static inline int next_async_event(struct loop *loop)
{
	struct ibv_async_event event;

	CHECK(poll(&(struct pollfd){ loop->context->async_fd, POLLIN, 0 }, 1, 10000));
	CHECK(!ibv_get_async_event(loop->context, &event));
	ibv_ack_async_event(&event);
	return event.event_type;
}

struct scenario {
	const char *name;
	void (*run)(struct loop *);
};
#define SCENARIO(name) { #name, name }

/* The loop is static, so that what a scenario leaves behind is no leak. */
#define MAIN(...)                                                                   \
	int main(int count, char **arguments)                                       \
	{                                                                           \
		static const struct scenario scenarios[] = { __VA_ARGS__ };         \
		static struct loop loop;                                            \
                                                                                    \
		for (size_t at = 0; at < sizeof(scenarios) / sizeof(*scenarios); at++) { \
			if (count == 2 && !strcmp(arguments[1], scenarios[at].name)) { \
				scenarios[at].run(&loop);                           \
				return 0;                                           \
			}                                                           \
		}                                                                   \
		return 2;                                                           \
	}
