// The C structures that a program holds, each extended by the object that it stands for.
#pragma once

#include <infiniband/verbs.h>

#include <memory>
#include <optional>
#include <unordered_map>

#include "stack/rdma/address_handle.hpp"
#include "stack/rdma/queue_pair.hpp"
#include "verbs-provider/abi/event_queue.hpp"
#include "verbs-provider/device_table.hpp"

// The header hides these functions behind macros of the same names.
#undef ibv_query_port
#undef ibv_reg_mr
#undef ibv_reg_mr_iova

namespace softrnic::provider {

struct Pd : ibv_pd {
  explicit Pd(rdma::KeyTable& keys) : ibv_pd{}, domain(keys) {}
  rdma::ProtectionDomain domain;
};

struct Mr : ibv_mr {
  std::optional<rdma::MemoryRegion> region;
};

struct Cq : ibv_cq {
  std::optional<rdma::CompletionQueue> queue;
  /// What the program has been given, and must acknowledge before the CQ can go.
  uint32_t completion_events = 0;
  uint32_t async_events = 0;
};

struct Channel : ibv_comp_channel {
  EventQueue<Cq*> events;
};

struct Qp : ibv_qp {
  explicit Qp(Nic& owner) : ibv_qp{}, nic(owner) {}
  Qp(const Qp&) = delete;
  Qp& operator=(const Qp&) = delete;
  ~Qp() { stop(); }

  /// The rest must stay until the program has acknowledged its events.
  void stop() {
    if (pair) nic.on_qp_destroyed(*pair);
    pair.reset();
  }

  Nic& nic;
  std::optional<rdma::QueuePair> pair;
  uint32_t async_events = 0;
};

/// The objects of one kind that a context owns.
template <typename Object>
class Owned {
 public:
  size_t size() const { return objects_.size(); }

  Object* add(std::unique_ptr<Object> object) {
    object->handle = next_handle_++;
    Object* const pointer = object.get();
    objects_.emplace(pointer, std::move(object));
    return pointer;
  }

  std::unique_ptr<Object> remove(Object* object) {
    auto entry = objects_.extract(object);
    if (!entry) refuse(ENOENT, "the object does not belong to its context");
    return std::move(entry.mapped());
  }

 private:
  std::unordered_map<Object*, std::unique_ptr<Object>> objects_;
  uint32_t next_handle_ = 0;
};

struct Context : verbs_context {
  explicit Context(Nic& owner) : verbs_context{}, nic(owner) {}

  /// A copy. Take it before the RNIC's lock.
  rdma::Port port() const { return DeviceTable::instance().port(context.device); }

  Nic& nic;
  EventQueue<ibv_async_event> async_events;
  // Closing the device destroys what is left, from the last of these to the first.
  Owned<Pd> pds;
  Owned<Mr> mrs;
  Owned<rdma::AddressHandle> ahs;
  Owned<Cq> cqs;
  Owned<Qp> qps;
};

inline bool is_ours(const ibv_context* context) { return is_ours(context->device); }

inline Context& context_of(ibv_context* context) {
  return *static_cast<Context*>(verbs_get_ctx(context));
}

/// For a verb that destroys something. A forked child has dropped its parent's objects already.
template <typename Body>
int guarded_destroy(const char* verb, ibv_context* context, Body body) noexcept {
  Context& owner = context_of(context);
  return owner.nic.inherited() ? 0 : guarded(verb, [&] { body(owner); });
}

/// The stock `ibv_ack_*` functions count into the public structure and signal its condition.
template <typename Object, typename Done>
void await_acknowledgements(Object& object, Done done) {
  pthread_mutex_lock(&object.mutex);
  while (!done()) pthread_cond_wait(&object.cond, &object.mutex);
  pthread_mutex_unlock(&object.mutex);
}

// The functions that a program reaches through its context's table.

int poll_cq(ibv_cq* cq, int num_entries, ibv_wc* wc);
int req_notify_cq(ibv_cq* cq, int solicited_only);
int post_send(ibv_qp* qp, ibv_send_wr* wr, ibv_send_wr** bad_wr);
int post_recv(ibv_qp* qp, ibv_recv_wr* wr, ibv_recv_wr** bad_wr);
int query_port(ibv_context* context, uint8_t port_num, ibv_port_attr* attr, size_t attr_size);

}  // namespace softrnic::provider
