/* What any program can see of the adapter through standard verbs. */
#include "loop.h"

#include <pthread.h>
#include <setjmp.h>
#include <signal.h>
#include <sys/mman.h>

static void long_messages_arrive(struct loop *loop)
{
	connect_loop(loop);
	post(loop, WR(RDMA_WRITE), HALF - 3);
	CHECK(next_status(loop->from.cq) == IBV_WC_SUCCESS);
	CHECK(!memcmp(loop->from.memory, loop->to.memory, HALF - 3) && !loop->to.memory[HALF - 3]);
	memset(loop->from.memory, 0, HALF);
	post(loop, WR(RDMA_READ), HALF);
	CHECK(next_status(loop->from.cq) == IBV_WC_SUCCESS);
	CHECK(!memcmp(loop->from.memory, loop->to.memory, HALF));
}

static void a_retry_reads_the_buffer_again(struct loop *loop)
{
	loop->rnr_retry = 7;
	connect_loop(loop);
	post(loop, WR(SEND), 100);
	CHECK(stays_empty(loop->from.cq));
	loop->from.memory[0] = 0xee;
	post_receive(loop, 100);
	CHECK(next_status(loop->to.cq) == IBV_WC_SUCCESS && loop->to.memory[0] == 0xee);
}

static void rnr_retries_end_after_their_pauses(struct loop *loop)
{
	loop->rnr_retry = 3;
	connect_loop(loop);
	double began = seconds();

	post(loop, WR(SEND), 100);
	CHECK(next_status(loop->from.cq) == IBV_WC_RNR_RETRY_EXC_ERR);
	CHECK(seconds() - began > 3 * 0.01024);
	CHECK(state_of(loop->from.qp) == IBV_QPS_ERR && state_of(loop->to.qp) == IBV_QPS_RTS);
}

static void retries_end_when_the_peer_is_gone(struct loop *loop)
{
	connect_loop(loop);
	CHECK(!ibv_destroy_qp(loop->to.qp));
	post(loop, WR(RDMA_WRITE), 8);
	post(loop, WR(RDMA_WRITE), 8);
	CHECK(next_status(loop->from.cq) == IBV_WC_RETRY_EXC_ERR);
	CHECK(next_status(loop->from.cq) == IBV_WC_WR_FLUSH_ERR);
}

static void a_bad_remote_key_is_told_to_both(struct loop *loop)
{
	connect_loop(loop);
	post(loop, WR(RDMA_READ), 4096);
	post(loop, WR(RDMA_WRITE, .wr.rdma.rkey = loop->mr->rkey ^ 1), 8);
	CHECK(next_status(loop->from.cq) == IBV_WC_SUCCESS);
	CHECK(next_status(loop->from.cq) == IBV_WC_REM_ACCESS_ERR);
	CHECK(next_async_event(loop) == IBV_EVENT_QP_ACCESS_ERR && !loop->to.memory[0]);
	post_receive(loop, 8);
	CHECK(next_status(loop->to.cq) == IBV_WC_WR_FLUSH_ERR);
}

static void a_short_receive_fails_both(struct loop *loop)
{
	connect_loop(loop);
	post_receive(loop, 99);
	post(loop, WR(SEND), 100);
	CHECK(next_status(loop->to.cq) == IBV_WC_LOC_LEN_ERR);
	CHECK(next_status(loop->from.cq) == IBV_WC_REM_INV_REQ_ERR);
}

static void a_misaligned_atomic_is_invalid(struct loop *loop)
{
	connect_loop(loop);
	post(loop, WR(ATOMIC_FETCH_AND_ADD, .wr.atomic = { (uintptr_t)loop->to.memory + 4, 1, 0,
							    loop->mr->rkey }), 8);
	CHECK(next_status(loop->from.cq) == IBV_WC_REM_INV_REQ_ERR && !loop->to.memory[4]);
}

static void only_a_fence_waits_for_a_read(struct loop *loop)
{
	connect_loop(loop);
	struct ibv_sge whole = { (uintptr_t)loop->from.memory, HALF, loop->mr->lkey }, last = whole;
	struct ibv_send_wr write = { .opcode = IBV_WR_RDMA_WRITE, .sg_list = &last, .num_sge = 1 };
	struct ibv_send_wr read = write, *bad;
	int passed = 0;

	last.length = 1;
	read = (struct ibv_send_wr){ .next = &write, .opcode = IBV_WR_RDMA_READ, .sg_list = &whole,
				     .num_sge = 1,
				     .wr.rdma = { (uintptr_t)loop->to.memory, loop->mr->rkey } };
	write.wr.rdma.remote_addr = (uintptr_t)loop->to.memory + HALF - 1;
	write.wr.rdma.rkey = loop->mr->rkey;
	for (int round = 0; round < 20; round++) {
		bool fenced = round % 2;

		loop->from.memory[0] = loop->to.memory[0] = 1;
		loop->to.memory[HALF - 1] = 2;
		write.send_flags = IBV_SEND_SIGNALED | fenced * IBV_SEND_FENCE;
		CHECK(!ibv_post_send(loop->from.qp, &read, &bad) && !next_status(loop->from.cq));
		CHECK(!fenced || loop->from.memory[HALF - 1] == 2);
		passed += loop->from.memory[HALF - 1] == 1;
	}
	CHECK(passed);
}

static void a_window_grants_until_it_is_invalidated(struct loop *loop)
{
	connect_loop(loop);
	struct ibv_mw *window = ibv_alloc_mw(loop->pd, IBV_MW_TYPE_2);
	uint32_t key = ibv_inc_rkey(window->rkey);
	struct ibv_send_wr *bad, bind = WR(BIND_MW, .send_flags = IBV_SEND_SIGNALED,
		.bind_mw = { window, key, { loop->mr, (uintptr_t)loop->to.memory, 64,
					    IBV_ACCESS_REMOTE_WRITE } });

	CHECK(!ibv_post_send(loop->to.qp, &bind, &bad) && !next_status(loop->to.cq));
	post(loop, WR(RDMA_WRITE, .wr.rdma.rkey = key), 64);
	CHECK(!next_status(loop->from.cq) && loop->to.memory[63] == 64);
	post_receive(loop, 100);
	post(loop, WR(SEND_WITH_INV, .invalidate_rkey = key), 100);
	CHECK(!next_status(loop->from.cq) && !next_status(loop->to.cq));
	post(loop, WR(RDMA_WRITE, .wr.rdma.rkey = key), 64);
	CHECK(next_status(loop->from.cq) == IBV_WC_REM_ACCESS_ERR);
}

static void a_group_reaches_its_members(struct loop *loop)
{
	union ibv_gid group = { { 0xff, 0x12, [15] = 9 } };
	struct ibv_wc wc;

	loop->type = IBV_QPT_UD;
	connect_loop(loop);
	loop->path.is_global = 1;
	loop->path.dlid = 0xc001;
	loop->path.grh.dgid = group;
	loop->path.grh.sgid_index = 0;
	struct ibv_send_wr wr = WR(SEND, .wr.ud = { ibv_create_ah(loop->pd, &loop->path), 0xffffff, 7 });

	CHECK(!ibv_attach_mcast(loop->to.qp, &group, 0xc001) && ibv_destroy_qp(loop->to.qp) == EBUSY);
	post_receive(loop, 140);
	post_receive(loop, 140);
	post(loop, wr, 100);
	CHECK(!status_within(loop->to.cq, 10, &wc) && wc.wc_flags & IBV_WC_GRH && wc.byte_len == 140);
	CHECK(!memcmp(&((struct ibv_grh *)loop->to.memory)->dgid, &group, sizeof(group)));
	CHECK(!ibv_detach_mcast(loop->to.qp, &group, 0xc001));
	post(loop, wr, 100);
	CHECK(stays_empty(loop->to.cq) && !ibv_destroy_ah(wr.wr.ud.ah));
}

static void an_srq_reports_its_limit_and_its_last_wqe(struct loop *loop)
{
	open_device(loop);
	CHECK(loop->srq = ibv_create_srq(loop->pd, &(struct ibv_srq_init_attr){ .attr = { 3, 1, 0 } }));
	connect_loop(loop);
	for (int round = 0; round < 20; round++) {
		send_one(loop, 0);
		CHECK(!next_status(loop->to.cq));
	}
	CHECK(!ibv_modify_srq(loop->srq, &(struct ibv_srq_attr){ .srq_limit = 1 }, IBV_SRQ_LIMIT));
	send_one(loop, 0);
	CHECK(next_async_event(loop) == IBV_EVENT_SRQ_LIMIT_REACHED);
	CHECK(!move_to(loop->to.qp, IBV_QPS_ERR));
	CHECK(next_async_event(loop) == IBV_EVENT_QP_LAST_WQE_REACHED);
}

static void an_arm_counts_once_its_last_event_is_fetched(struct loop *loop)
{
	connect_loop(loop);
	for (int round = 0; round < 5; round++) {
		for (int again = 0; again < 2; again++) {
			CHECK(!ibv_req_notify_cq(loop->to.cq, 0));
			send_one(loop, 0);
			CHECK(!next_status(loop->to.cq));
		}
		CHECK(fetched_event(loop, 10000) && !fetched_event(loop, QUIET_MS / 4));
	}
}

static void an_arm_fires_for_what_is_unpolled(struct loop *loop)
{
	connect_loop(loop);
	send_one(loop, 0);
	CHECK(!ibv_req_notify_cq(loop->to.cq, 1) && !fetched_event(loop, QUIET_MS));
	CHECK(!ibv_req_notify_cq(loop->to.cq, 0) && fetched_event(loop, 10000));
	send_one(loop, IBV_SEND_SOLICITED);
	usleep(QUIET_MS * 1000);
	CHECK(!ibv_req_notify_cq(loop->to.cq, 1) && fetched_event(loop, 10000));
}

static void a_destroyed_cq_takes_its_events_along(struct loop *loop)
{
	connect_loop(loop);
	CHECK(!ibv_req_notify_cq(loop->to.cq, 0) && !ibv_req_notify_cq(loop->from.cq, 0));
	send_one(loop, 0);
	usleep(QUIET_MS * 1000);
	CHECK(!ibv_destroy_qp(loop->to.qp) && !ibv_destroy_cq(loop->to.cq));
	CHECK(fetched_event(loop, 10000) && !fetched_event(loop, 0));
}

static void a_resize_keeps_the_entries(struct loop *loop)
{
	loop->cq_size = 7;
	connect_loop(loop);
	for (int round = 0; round < 12; round++) {
		for (int sent = 0; sent < 5; sent++)
			send_one(loop, 0);
		usleep(2000);
		CHECK(ibv_resize_cq(loop->to.cq, 3) == EINVAL);
		CHECK(!ibv_resize_cq(loop->to.cq, round % 2 ? 7 : 31));
		for (int taken = 0; taken < 5; taken++)
			CHECK(!next_status(loop->to.cq));
		CHECK(!ibv_poll_cq(loop->to.cq, 1, &(struct ibv_wc){ 0 }));
	}
}

static void an_overrun_is_fatal(struct loop *loop)
{
	loop->cq_size = 3;
	connect_loop(loop);
	for (int sent = 0; sent < 5; sent++)
		post(loop, WR(RDMA_WRITE), 8);
	CHECK(next_async_event(loop) == IBV_EVENT_CQ_ERR);
	CHECK(next_async_event(loop) == IBV_EVENT_QP_FATAL);
}

static void memory_that_cannot_be_pinned_is_refused(struct loop *loop)
{
	char *page = mmap(NULL, 4096, PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);

	open_device(loop);
	if (madvise(page, 4096, 22)) /* this kernel cannot tell the model */
		return;
	CHECK(!ibv_reg_mr(loop->pd, page, 4096, IBV_ACCESS_LOCAL_WRITE) && errno == EFAULT);
	CHECK(!ibv_dereg_mr(ibv_reg_mr(loop->pd, page, 4096, IBV_ACCESS_REMOTE_READ)));
}

static void *come_and_go(void *argument)
{
	sigset_t all;

	sigfillset(&all);
	pthread_sigmask(SIG_BLOCK, &all, NULL);
	for (int round = 0; round < 10; round++) {
		struct loop loop = *(struct loop *)argument;

		connect_loop(&loop);
		for (int sent = 0; sent < 10; sent++)
			send_one(&loop, IBV_SEND_INLINE);
		CHECK(!ibv_destroy_qp(loop.from.qp) && !ibv_destroy_cq(loop.from.cq));
		CHECK(!ibv_destroy_qp(loop.to.qp) && !ibv_destroy_cq(loop.to.cq));
	}
	return NULL;
}

static void threads_share_a_context(struct loop *loop)
{
	pthread_t threads[3];

	open_device(loop);
	for (int at = 0; at < 3; at++)
		CHECK(!pthread_create(&threads[at], NULL, come_and_go, loop));
	for (int at = 0; at < 3; at++)
		pthread_join(threads[at], NULL);
}

static sigjmp_buf escape;

static void on_fault(int number)
{
	siglongjmp(escape, number);
}

static void other_faults_reach_the_program(struct loop *loop)
{
	volatile char *page = mmap(NULL, 4096, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);

	connect_loop(loop);
	signal(SIGSEGV, on_fault);
	if (!sigsetjmp(escape, 1)) {
		send_one(loop, 0);
		*page = 1;
		CHECK(!"reached");
	}
	CHECK(!next_status(loop->to.cq));
}

static void a_process_may_end_in_mid_message(struct loop *loop)
{
	loop->rnr_retry = 7;
	connect_loop(loop);
	for (int sent = 0; sent < 16; sent++)
		post(loop, sent % 2 ? WR(RDMA_READ) : WR(RDMA_WRITE), HALF);
	CHECK(!next_status(loop->from.cq));
}

MAIN(SCENARIO(long_messages_arrive), SCENARIO(a_retry_reads_the_buffer_again),
     SCENARIO(rnr_retries_end_after_their_pauses), SCENARIO(retries_end_when_the_peer_is_gone),
     SCENARIO(a_bad_remote_key_is_told_to_both), SCENARIO(a_short_receive_fails_both),
     SCENARIO(a_misaligned_atomic_is_invalid), SCENARIO(only_a_fence_waits_for_a_read),
     SCENARIO(a_window_grants_until_it_is_invalidated), SCENARIO(a_group_reaches_its_members),
     SCENARIO(an_srq_reports_its_limit_and_its_last_wqe),
     SCENARIO(an_arm_counts_once_its_last_event_is_fetched),
     SCENARIO(an_arm_fires_for_what_is_unpolled), SCENARIO(a_destroyed_cq_takes_its_events_along),
     SCENARIO(a_resize_keeps_the_entries), SCENARIO(an_overrun_is_fatal),
     SCENARIO(memory_that_cannot_be_pinned_is_refused), SCENARIO(threads_share_a_context),
     SCENARIO(other_faults_reach_the_program), SCENARIO(a_process_may_end_in_mid_message))
