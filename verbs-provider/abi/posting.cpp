// The verbs that post lists of work requests.

#include "verbs-provider/abi/objects.hpp"

namespace softrnic::provider {
namespace {

/// Posts a list up to the first request that is refused, which `request` is left pointing at.
template <typename Queue, typename Request>
int post_list(const char* verb, const char* kind, Queue& queue, Request*& request) {
  for (; request != nullptr; request = request->next) {
    if (const auto refusal = queue.post(*request)) {
      rarely([=, number = queue.number(), id = request->wr_id, why = *refusal] {
        log(why.log_level(), "{}: {} {:#x}, wr_id {:#x}: {}", verb, kind, number, id, why.reason);
      });
      return refusal->code;
    }
  }
  return 0;
}

/// `body` returns the errno of a refusal.
template <typename Request, typename Body>
int post(const char* verb, Request*& request, Request** bad_wr, Body body) {
  const int error = guarded_quickly(verb, [&] { return body(verb); });
  if (error == 0) return 0;
  if (bad_wr != nullptr) *bad_wr = request;
  return errno = error;
}

[[gnu::flatten, gnu::noinline]] int post_send_list(ibv_qp* qp, ibv_send_wr* wr,
                                                   ibv_send_wr** bad_wr) {
  return post("ibv_post_send", wr, bad_wr, [&](const char* verb) {
    return post_sends(qp_of(qp),
                      [&](rdma::QueuePair& pair) { return post_list(verb, "QP", pair, wr); });
  });
}

/// In a stream, the post before this one has made the checks of the QP and has woken it.
bool joins_batch(SharedPair& shared, const ibv_send_wr* wr) {
  const Shard& shard = shared.shard;
  return shared.shard.worker().join_batch(
      &shared,
      [&] {
        return !shard.is_inherited() && wr != nullptr && wr->next == nullptr &&
               shared.pair->can_repeat(*wr);
      },
      [&] { shared.pair->repeat(*wr); });
}

[[gnu::flatten]] int post_send(ibv_qp* qp, ibv_send_wr* wr, ibv_send_wr** bad_wr) {
  return joins_batch(*qp_of(qp).shared, wr) ? 0 : post_send_list(qp, wr, bad_wr);
}

[[gnu::flatten]] int post_recv(ibv_qp* qp, ibv_recv_wr* wr, ibv_recv_wr** bad_wr) {
  return post("ibv_post_recv", wr, bad_wr, [&](const char* verb) {
    SharedPair& shared = *qp_of(qp).shared;
    const std::lock_guard lock(shared.shard);
    return post_list(verb, "QP", *shared.pair, wr);
  });
}

[[gnu::flatten]] int post_srq_recv(ibv_srq* srq, ibv_recv_wr* wr, ibv_recv_wr** bad_wr) {
  return post("ibv_post_srq_recv", wr, bad_wr, [&](const char* verb) {
    Srq& ours = *static_cast<Srq*>(srq);
    const auto lock = ours.home.enter();
    return post_list(verb, "SRQ", *ours.queue, wr);
  });
}

}  // namespace

void offer_posting(verbs_context& context) {
  context.context.ops.post_send = post_send;
  context.context.ops.post_recv = post_recv;
  context.context.ops.post_srq_recv = post_srq_recv;
}

}  // namespace softrnic::provider
