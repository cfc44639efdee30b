/* A layer over libibverbs, for LD_PRELOAD, that holds the faults of a provider's library. */
#pragma once

#define _GNU_SOURCE
#include <dlfcn.h>
#include <errno.h>
#include <infiniband/verbs.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdlib.h>
#include <string.h>

/* One row of the file that switches.py shares with every process. */
struct fault {
	char name[56];
	_Atomic uint32_t mode;
	_Atomic uint32_t fired;
};

enum { MODE_OFF, MODE_ON, MODE_COUNT };

struct fault *find_fault(const char *name);
bool any_fault(void);
bool strikes(struct fault *fault, unsigned int odds);
void spin(unsigned int microseconds);
/* For memory that the application may have unmapped: a fault gives wrong data, not a crash. */
void read_or_zero(void *copy, void *address, size_t length);

#define ONCE(type, value)                                                                          \
	({                                                                                         \
		static type _Atomic found;                                                         \
		if (!found)                                                                        \
			found = (value);                                                           \
		(type) found;                                                                      \
	})
#define FAULT(name) ONCE(struct fault *, find_fault(#name))

/* HIT and RARE count, so they go last in a condition. ON is for the rest of a fault. */
#define ON(name) (FAULT(name)->mode == MODE_ON)
#define HIT(name) strikes(FAULT(name), 1)
#define RARE(name, odds) strikes(FAULT(name), odds)

#define REAL_AT(name, version) ((__typeof__(&name))ONCE(void *, dlvsym(RTLD_NEXT, #name, version)))
#define REAL(name) REAL_AT(name, "IBVERBS_1.1")

struct context_state {
	struct ibv_context_ops ops;
	struct verbs_context extended;
	atomic_int qps;
};

struct qp_state {
	struct ibv_qp_cap cap;
	unsigned int slots;
	bool signals_all;
	int batch_error;
	bool *was_inline; /* by slot */
	atomic_uint posted;
	atomic_bool claiming;
	struct ibv_mr **regions; /* made for inline data that is sent by reference */
	atomic_uint next_region;
	struct ibv_qp_ex real;
	struct ibv_data_buf last_inline;
};

struct cq_state {
	int vector;
	atomic_uint arms, fetched, acknowledged;
	bool abandoned; /* destroyed with events unacknowledged */
	atomic_bool consuming;
	struct ibv_wc consumed;
};

union state {
	struct context_state context;
	struct qp_state qp;
	struct cq_state cq;
	void *first_cq_context; /* of a channel */
};

/* What the layer knows of the object at this address. `fresh_state` forgets an earlier one. */
union state *state_of(const void *object);
union state *fresh_state(const void *object);

static inline struct context_state *provider(struct ibv_context *context)
{
	return &state_of(context)->context;
}

static inline void *refuse(int code)
{
	errno = code;
	return NULL;
}

int post_status(int code);
bool is_region_key(uint32_t lkey);
bool overhangs_region(uint32_t rkey, uint64_t address, uint64_t length);
void release_regions(struct qp_state *qp);
void wrap_batches(struct ibv_qp_ex *qp);
uint64_t late_receive_id(uint64_t wr_id);

int layer_post_send(struct ibv_qp *qp, struct ibv_send_wr *wr, struct ibv_send_wr **bad);
int layer_post_recv(struct ibv_qp *qp, struct ibv_recv_wr *wr, struct ibv_recv_wr **bad);
int layer_post_srq_recv(struct ibv_srq *srq, struct ibv_recv_wr *wr, struct ibv_recv_wr **bad);
int layer_poll_cq(struct ibv_cq *cq, int most, struct ibv_wc *wc);
int layer_req_notify_cq(struct ibv_cq *cq, int solicited_only);
struct ibv_cq_ex *layer_create_cq_ex(struct ibv_context *context, struct ibv_cq_init_attr_ex *attr);
