/* A careless library, played by hand on the rings and registers of libmlx4. */
#include "loop.h"

#include <infiniband/mlx4dv.h>

/* Builds the first WQE, a signalled WRITE of `length` inline bytes in one segment, and rings. */
__attribute__((no_sanitize("address", "thread")))
static void write_inline(struct loop *loop, uint32_t owner, uint32_t length)
{
	struct mlx4dv_qp qp = { 0 };

	connect_loop(loop);
	CHECK(!mlx4dv_init_obj(&(struct mlx4dv_obj){ .qp = { loop->from.qp, &qp } }, MLX4DV_OBJ_QP));
	struct mlx4_wqe_ctrl_seg *control = (void *)((char *)qp.buf.buf + qp.sq.offset);
	struct mlx4_wqe_raddr_seg *remote = (void *)(control + 1);
	struct mlx4_wqe_inline_seg *data = (void *)(remote + 1);

	*control = (struct mlx4_wqe_ctrl_seg){
		.owner_opcode = htobe32(owner << 31 | MLX4_OPCODE_RDMA_WRITE),
		.fence_size = 2 + (length + sizeof(*data) + 15) / 16,
		.srcrb_flags = htobe32(MLX4_WQE_CTRL_CQ_UPDATE),
	};
	*remote = (struct mlx4_wqe_raddr_seg){ htobe64((uintptr_t)loop->to.memory),
					       htobe32(loop->mr->rkey), 0 };
	data->byte_count = htobe32(MLX4_INLINE_SEG | length);
	memset(data + 1, 'r', length);
	asm volatile("" : : : "memory");
	*(volatile __be32 *)qp.sdb = qp.doorbell_qpn;
}

static void a_doorbell_runs_the_ring(struct loop *loop)
{
	write_inline(loop, 0, 28);
	CHECK(!next_status(loop->from.cq) && loop->to.memory[27] == 'r');
}

static void a_wrong_owner_bit_runs_nothing(struct loop *loop)
{
	write_inline(loop, 1, 28);
	CHECK(stays_empty(loop->from.cq) && !loop->to.memory[0]);
}

static void inline_data_across_64_bytes_is_malformed(struct loop *loop)
{
	write_inline(loop, 0, 29);
	CHECK(next_status(loop->from.cq) == IBV_WC_LOC_QP_OP_ERR && !loop->to.memory[0]);
}

static void sqd_holds_the_queue(struct loop *loop)
{
	connect_loop(loop);
	CHECK(!move_to(loop->from.qp, IBV_QPS_SQD) && next_async_event(loop) == IBV_EVENT_SQ_DRAINED);
	post(loop, WR(RDMA_WRITE), 8);
	CHECK(stays_empty(loop->from.cq));
	CHECK(!move_to(loop->from.qp, IBV_QPS_RTS) && !next_status(loop->from.cq));
}

MAIN(SCENARIO(a_doorbell_runs_the_ring), SCENARIO(a_wrong_owner_bit_runs_nothing),
     SCENARIO(inline_data_across_64_bytes_is_malformed), SCENARIO(sqd_holds_the_queue))
