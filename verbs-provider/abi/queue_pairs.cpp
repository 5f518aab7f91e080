// The verbs for queue pairs.

#include "verbs-provider/abi/objects.hpp"

using namespace softrnic;
using namespace softrnic::provider;

namespace {

rdma::QueuePair& pair_of(ibv_qp* qp) { return *static_cast<Qp*>(qp)->pair; }

rdma::CompletionQueue& checked_cq(ibv_cq* cq, const char* field, const ibv_pd* pd) {
  if (cq == nullptr || cq->context != pd->context) {
    refuse(EINVAL, "{} must be a CQ of the PD's context", field);
  }
  return *static_cast<Cq*>(cq)->queue;
}

ibv_qp* create_qp(ibv_pd* pd, ibv_qp_init_attr& init) {
  Context& owner = context_of(pd->context);
  if (init.srq != nullptr) refuse(EINVAL, "srq does not belong to this device");
  const auto lock = owner.nic.enter();
  auto created = std::make_unique<Qp>(owner.nic);
  Qp* const qp = created.get();
  rdma::QueuePair::Setup setup{init.qp_type,
                               static_cast<Pd*>(pd)->domain,
                               checked_cq(init.send_cq, "send_cq", pd),
                               checked_cq(init.recv_cq, "recv_cq", pd),
                               init.cap,
                               init.sq_sig_all != 0,
                               [qp, &owner](ibv_event_type type) {
                                 owner.async_events.push({{.qp = qp}, type});
                               },
                               [&owner] { owner.nic.on_qp_failure(); }};
  rdma::QueuePair& pair = qp->pair.emplace(owner.nic.transport(), std::move(setup));
  owner.nic.on_qp_created(pair, pd->context->device->name);
  init.cap = pair.setup().capacity;
  qp->context = pd->context;
  qp->qp_context = init.qp_context;
  qp->pd = pd;
  qp->send_cq = init.send_cq;
  qp->recv_cq = init.recv_cq;
  qp->qp_num = pair.number();
  qp->state = pair.state();
  qp->qp_type = init.qp_type;
  pthread_mutex_init(&qp->mutex, nullptr);
  pthread_cond_init(&qp->cond, nullptr);
  return owner.qps.add(std::move(created));
}

void destroy_qp(Context& owner, Qp* qp) {
  auto lock = owner.nic.enter();
  owner.nic.worker().flush();
  const std::unique_ptr<Qp> removed = owner.qps.remove(qp);
  qp->stop();
  owner.async_events.erase_if([qp](const auto& event) { return event.element.qp == qp; });
  // QPs that were waiting for this one's share of a peer's buffer can go now.
  owner.nic.worker().flush();
  lock.unlock();
  await_acknowledgements(*qp, [qp] { return qp->events_completed == qp->async_events; });
}

/// Posts a list up to the first request that is refused, which `request` is left pointing at.
template <typename Request>
int post_list(const char* verb, rdma::QueuePair& pair, Request*& request) {
  for (; request != nullptr; request = request->next) {
    if (const auto refusal = pair.post(*request)) {
      log(LogLevel::kWarn, "{}: QP {:#x}, wr_id {:#x}: {}", verb, pair.number(), request->wr_id,
          refusal->reason);
      return refusal->code;
    }
  }
  return 0;
}

template <typename Request>
int finish_post(int error, Request* refused, Request** bad_wr) {
  if (error == 0) return 0;
  if (bad_wr != nullptr) *bad_wr = refused;
  errno = error;
  return error;
}

}  // namespace

int provider::post_send(ibv_qp* qp, ibv_send_wr* wr, ibv_send_wr** bad_wr) {
  int refusal = 0;
  const int error = guarded("ibv_post_send", [&] {
    Nic& nic = context_of(qp->context).nic;
    const auto lock = nic.enter();
    const size_t backlog = pair_of(qp).sends().size();
    refusal = post_list("ibv_post_send", pair_of(qp), wr);
    nic.worker().on_posted(backlog);
  });
  return finish_post(error != 0 ? error : refusal, wr, bad_wr);
}

int provider::post_recv(ibv_qp* qp, ibv_recv_wr* wr, ibv_recv_wr** bad_wr) {
  int refusal = 0;
  const int error = guarded("ibv_post_recv", [&] {
    const auto lock = context_of(qp->context).nic.enter();
    refusal = post_list("ibv_post_recv", pair_of(qp), wr);
  });
  return finish_post(error != 0 ? error : refusal, wr, bad_wr);
}

SOFTRNIC_EXPORT ibv_qp* ibv_create_qp(ibv_pd* pd, ibv_qp_init_attr* qp_init_attr) {
  if (!is_ours(pd->context)) return SYSTEM_VERB(ibv_create_qp)(pd, qp_init_attr);
  return guarded_create(__func__, [&] { return create_qp(pd, *qp_init_attr); });
}

SOFTRNIC_EXPORT int ibv_destroy_qp(ibv_qp* qp) {
  if (!is_ours(qp->context)) return SYSTEM_VERB(ibv_destroy_qp)(qp);
  return guarded_destroy(__func__, qp->context,
                         [&](Context& owner) { destroy_qp(owner, static_cast<Qp*>(qp)); });
}

SOFTRNIC_EXPORT int ibv_modify_qp(ibv_qp* qp, ibv_qp_attr* attr, int attr_mask) {
  if (!is_ours(qp->context)) return SYSTEM_VERB(ibv_modify_qp)(qp, attr, attr_mask);
  return guarded(__func__, [&] {
    Context& owner = context_of(qp->context);
    const rdma::Port port = owner.port();
    const auto lock = owner.nic.enter();
    // First what the old state still owes, then what the new one allows.
    owner.nic.worker().flush();
    pair_of(qp).modify(*attr, attr_mask, port);
    qp->state = pair_of(qp).state();
    owner.nic.worker().flush();
  });
}

SOFTRNIC_EXPORT int ibv_query_qp(ibv_qp* qp, ibv_qp_attr* attr, int attr_mask,
                                 ibv_qp_init_attr* init_attr) {
  if (!is_ours(qp->context)) return SYSTEM_VERB(ibv_query_qp)(qp, attr, attr_mask, init_attr);
  return guarded(__func__, [&] {
    const auto lock = context_of(qp->context).nic.enter();
    const rdma::QueuePair& pair = pair_of(qp);
    *attr = pair.attributes();
    attr->cap = pair.setup().capacity;
    qp->state = attr->cur_qp_state = pair.state();
    *init_attr = {qp->qp_context,
                  qp->send_cq,
                  qp->recv_cq,
                  nullptr,
                  attr->cap,
                  qp->qp_type,
                  int(pair.setup().signal_all)};
  });
}

// Only a message's last byte is sure to land after the others, and this promises more than that.
SOFTRNIC_EXPORT int ibv_query_qp_data_in_order(ibv_qp* qp, ibv_wr_opcode op, uint32_t flags) {
  return is_ours(qp->context) ? 0 : SYSTEM_VERB(ibv_query_qp_data_in_order)(qp, op, flags);
}
