/* A careless library, played by hand on the rings and registers of libmlx5. */
#include "loop.h"

#include <infiniband/mlx5dv.h>

struct rings {
	struct mlx5dv_qp qp;
	struct mlx5dv_cq cq;
};

static struct rings expose(struct loop *loop)
{
	struct rings rings = { 0 };

	connect_loop(loop);
	struct mlx5dv_obj objects = { .qp = { loop->from.qp, &rings.qp }, .cq = { loop->to.cq, &rings.cq } };

	CHECK(!mlx5dv_init_obj(&objects, MLX5DV_OBJ_QP | MLX5DV_OBJ_CQ));
	return rings;
}

/* The first WQE: a signalled WRITE of one inline byte. */
static uint64_t *build(struct loop *loop, struct rings *rings, uint16_t index, uint32_t qpn, int size)
{
	struct mlx5_wqe_ctrl_seg *control = rings->qp.sq.buf;
	struct mlx5_wqe_raddr_seg *remote = (void *)(control + 1);
	struct mlx5_wqe_inl_data_seg *data = (void *)(remote + 1);

	mlx5dv_set_ctrl_seg(control, index, MLX5_OPCODE_RDMA_WRITE, 0, qpn, MLX5_WQE_CTRL_CQ_UPDATE,
			    size, 0, 0);
	*remote = (struct mlx5_wqe_raddr_seg){ htobe64((uintptr_t)loop->to.memory),
					       htobe32(loop->mr->rkey), 0 };
	data->byte_count = htobe32(MLX5_INLINE_SEG | 1);
	*(uint8_t *)(data + 1) = 'r';
	rings->qp.dbrec[MLX5_SND_DBR] = htobe32(1);
	return rings->qp.sq.buf;
}

__attribute__((no_sanitize("address", "thread")))
static void store(void *address, const uint64_t *words, int count)
{
	for (int at = 0; at < count; at++)
		((volatile uint64_t *)address)[at] = words[at];
}

static void a_doorbell_runs_the_ring(struct loop *loop)
{
	struct rings rings = expose(loop);
	uint64_t *wqe = build(loop, &rings, 0, loop->from.qp->qp_num, 3);

	CHECK(stays_empty(loop->from.cq));
	store(rings.qp.bf.reg, wqe, 1);
	CHECK(!next_status(loop->from.cq) && loop->to.memory[0] == 'r');
}

static void a_doorbell_for_another_qp_is_dropped(struct loop *loop)
{
	struct rings rings = expose(loop);

	build(loop, &rings, 0, loop->from.qp->qp_num, 3);
	store(rings.qp.bf.reg, (uint64_t[]){ 0 }, 1);
	CHECK(stays_empty(loop->from.cq) && !loop->to.memory[0]);
}

static void a_doorbell_ahead_of_the_record_runs_nothing(struct loop *loop)
{
	struct rings rings = expose(loop);
	uint64_t *wqe = build(loop, &rings, 0, loop->from.qp->qp_num, 3);

	rings.qp.dbrec[MLX5_SND_DBR] = 0;
	store(rings.qp.bf.reg, wqe, 1);
	CHECK(stays_empty(loop->from.cq) && !loop->to.memory[0]);
}

static void a_wrong_index_is_malformed(struct loop *loop)
{
	struct rings rings = expose(loop);

	store(rings.qp.bf.reg, build(loop, &rings, 5, loop->from.qp->qp_num, 3), 1);
	CHECK(next_status(loop->from.cq) == IBV_WC_LOC_QP_OP_ERR && !loop->to.memory[0]);
}

static void a_size_of_64_is_malformed(struct loop *loop)
{
	struct rings rings = expose(loop);

	store(rings.qp.bf.reg, build(loop, &rings, 0, loop->from.qp->qp_num, 64), 1);
	CHECK(next_status(loop->from.cq) == IBV_WC_LOC_QP_OP_ERR && !loop->to.memory[0]);
}

/* Eight stores with nothing between them, as the library makes them. */
static void blueflame_runs_the_copy(struct loop *loop)
{
	struct rings rings = expose(loop);
	uint64_t copy[8];

	memcpy(copy, build(loop, &rings, 0, loop->from.qp->qp_num, 3), sizeof(copy));
	((uint8_t *)copy)[36] = 'c';
	asm volatile(".irp at,0,8,16,24,32,40,48,56\n mov \\at(%1),%%rax\n mov %%rax,\\at(%0)\n.endr"
		     : : "r"(rings.qp.bf.reg), "r"(copy) : "rax", "memory");
	CHECK(!next_status(loop->from.cq) && loop->to.memory[0] == 'c');
}

static void an_arm_with_a_stale_number_is_ignored(struct loop *loop)
{
	struct rings rings = expose(loop);

	for (uint64_t sn = 3; sn <= 4; sn++) { /* the first arm has the number 0 */
		uint64_t arm = htobe64(sn % 4 << 60 | rings.cq.cqn);

		store((char *)rings.cq.cq_uar + MLX5_CQ_DOORBELL, &arm, 1);
		send_one(loop, 0);
		CHECK(fetched_event(loop, sn == 3 ? QUIET_MS : 10000) == (sn == 4));
	}
}

static void small_messages_come_in_the_cqe(struct loop *loop)
{
	struct rings rings = expose(loop);
	uint32_t most = rings.cq.cqe_size / 2;

	for (uint32_t length = most; length <= most + 1; length++) {
		memset(loop->to.memory, 0, 100);
		post_receive(loop, 100);
		post(loop, WR(SEND), length);
		CHECK(!next_status(loop->from.cq) && !loop->to.memory[0] == (length == most));
		CHECK(!next_status(loop->to.cq) && !memcmp(loop->to.memory, loop->from.memory, length));
	}
}

static void sqd_is_refused(struct loop *loop)
{
	connect_loop(loop);
	CHECK(move_to(loop->from.qp, IBV_QPS_SQD) == EINVAL);
}

static void an_unknown_store_ends_the_adapter(struct loop *loop)
{
	struct rings rings = expose(loop);

	asm volatile("movb $1,(%0)" : : "r"(rings.qp.bf.reg) : "memory");
}

MAIN(SCENARIO(a_doorbell_runs_the_ring), SCENARIO(a_doorbell_for_another_qp_is_dropped),
     SCENARIO(a_doorbell_ahead_of_the_record_runs_nothing), SCENARIO(a_wrong_index_is_malformed),
     SCENARIO(a_size_of_64_is_malformed), SCENARIO(blueflame_runs_the_copy),
     SCENARIO(an_arm_with_a_stale_number_is_ignored), SCENARIO(small_messages_come_in_the_cqe),
     SCENARIO(sqd_is_refused), SCENARIO(an_unknown_store_ends_the_adapter))
