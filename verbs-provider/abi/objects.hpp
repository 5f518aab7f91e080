// The C structures that a program holds, each extended by the object that it stands for.
#pragma once

#include <infiniband/verbs.h>

#include <memory>
#include <optional>
#include <unordered_map>

#include "stack/base/rarely.hpp"
#include "stack/rdma/address_handle.hpp"
#include "stack/rdma/queue_pair.hpp"
#include "verbs-provider/abi/event_queue.hpp"
#include "verbs-provider/abi/send_batch.hpp"
#include "verbs-provider/abi/xrc_peers.hpp"
#include "verbs-provider/device/device_table.hpp"

// The header hides these functions behind macros of the same names.
#undef ibv_query_port
#undef ibv_reg_mr
#undef ibv_reg_mr_iova

namespace softrnic::provider {

struct Td : ibv_td {
  size_t shard = 0;
  size_t users = 0;
};

/// A work request binds a window under its own shard's lock. So the QPs of a PD that has had a
/// window are on one shard, or on shards that are tied.
struct Domain : rdma::ProtectionDomain {
  using ProtectionDomain::ProtectionDomain;

  /// A queue of the domain is about to be made on the shard.
  void use_on(Shards& all, Shard& shard) {
    shards |= 1U << shard.index();
    tie_shards(all);
  }
  /// Returns the lowest of the tied shards, or null if there is no need for them or none.
  Shard* tie_shards(Shards& all) const;

  uint32_t shards = 0;
  bool has_had_window = false;
};

/// A parent domain shares the domain of its `protection`.
struct Pd : ibv_pd {
  std::shared_ptr<Domain> domain;
  Pd* protection = nullptr;
  Td* thread_domain = nullptr;
};

struct Mr : ibv_mr {
  std::optional<rdma::MemoryRegion> region;
};

struct Mw : ibv_mw {
  std::optional<rdma::MemoryWindow> window;
};

struct SharedPair;

class XrcMember;

/// Contexts and processes that open the same file share one XRC domain.
struct SharedXrcDomain : rdma::XrcDomain {
  using XrcDomain::XrcDomain;

  std::unordered_map<uint32_t, std::weak_ptr<SharedPair>> receivers;
  /// These mirror the QPs of other processes that this one has opened.
  std::unordered_multimap<uint32_t, SharedPair*> mirrors;
};

struct Xrcd : ibv_xrcd {
  std::shared_ptr<SharedXrcDomain> domain;
  /// This is null if the domain has no file.
  std::shared_ptr<XrcMember> member;
  size_t users = 0;
};

/// An `ibv_cq_ex` begins like an `ibv_cq`.
struct alignas(64) Cq : ibv_cq_ex {
  Cq(Shard& first, size_t wanted) : ibv_cq_ex{}, home(first), wanted_shard(wanted) {}

  ibv_cq* plain() { return ibv_cq_ex_to_cq(this); }
  /// A CQ without users may move to another shard, and must leave no alarm on this one.
  void on_user_gone() {
    if (queue->users != 0) return;
    moderation.cancel();
    queue->end_moderation();
  }

  Home home;
  /// The shard of its thread domain, else of a `comp_vector` above 0, else of its creator.
  size_t wanted_shard;
  std::optional<rdma::CompletionQueue> queue;
  /// Ends the wait of an event that `ibv_modify_cq` has asked to be moderated.
  struct Moderation final : progress::Alarm {
    explicit Moderation(Cq& owner) : cq(owner) {}
    void on_alarm(Time /*now*/) override { cq.queue->end_moderation(); }
    Cq& cq;
  } moderation{*this};
  /// The events that the program has been given, and must acknowledge before the CQ can go.
  uint32_t completion_events = 0;
  uint32_t async_events = 0;

  /// Held from `ibv_start_poll` to `ibv_end_poll`, for the completion that is being read, and by a
  /// poll that is observed.
  std::mutex reading;
  rdma::Completion current{};
};

struct Channel : ibv_comp_channel {
  EventQueue<Cq*> events;
  /// The shards on which its CQs have been armed.
  std::atomic<uint32_t> shards{0};
  /// The latest wait for an event was short.
  Relaxed<bool> events_come_soon;
};

struct alignas(64) Srq : ibv_srq {
  explicit Srq(Shard& first) : ibv_srq{}, home(first) {}

  Home home;
  std::optional<rdma::SharedReceiveQueue> queue;
  Xrcd* xrcd = nullptr;
  Cq* cq = nullptr;
  uint32_t async_events = 0;
  /// Held by a post that is observed.
  std::mutex posting;
};

struct Qp;

/// A QP with its handles: one, unless `ibv_open_qp` has made more.
struct SharedPair {
  SharedPair(Nic& owner, Shard& own_shard, const ibv_device* its_device);
  SharedPair(const SharedPair&) = delete;
  SharedPair& operator=(const SharedPair&) = delete;
  ~SharedPair();

  // The caller holds the shards' locks.
  void modify(const ibv_qp_attr& change, int mask);
  void raise(ibv_event_type type) const;

  Nic& nic;
  Shard& shard;
  const ibv_device* device;
  rdma::QpRecord& record;
  std::shared_ptr<SharedXrcDomain> xrc_domain;
  std::optional<rdma::QueuePair> pair;
  /// If this is set, the `pair` only mirrors it.
  std::unique_ptr<ForeignQp> foreign;
  std::vector<Qp*> handles;
};

struct Qp : ibv_qp_ex {
  Qp() : ibv_qp_ex{} {}
  Qp(const Qp&) = delete;
  Qp& operator=(const Qp&) = delete;
  ~Qp() { stop(); }

  rdma::QueuePair& pair() const { return *shared->pair; }
  /// The rest must stay until the program has acknowledged its events.
  void stop() {
    if (shared) std::erase(shared->handles, this);
    shared.reset();
  }

  /// Later headers have `wr_flush` behind `wr_atomic_write`, where those of rdma-core 44 end.
  void (*room_for_wr_flush)() = nullptr;
  std::shared_ptr<SharedPair> shared;
  Xrcd* xrcd = nullptr;
  uint32_t async_events = 0;
  /// The batch exists only if the QP was created with `send_ops_flags`.
  std::unique_ptr<SendBatch> batch;
  /// Held by a post that is observed.
  std::mutex posting;
};

inline Cq& cq_of(ibv_cq* cq) { return *reinterpret_cast<Cq*>(cq); }
inline Qp& qp_of(ibv_qp* qp) { return *static_cast<Qp*>(reinterpret_cast<ibv_qp_ex*>(qp)); }
inline Domain& domain_of(ibv_pd* pd) { return *static_cast<Pd*>(pd)->domain; }

/// The objects of one kind that a context owns.
template <typename Object>
class Owned {
 public:
  explicit Owned(const char* kind) : kind_(kind) {}
  Owned(const Owned&) = delete;
  Owned& operator=(const Owned&) = delete;
  ~Owned() {
    for (const auto& entry : objects_) observe::tell<&Observer::on_destroyed>(entry.first, true);
  }

  /// Throws if there are `most` already.
  void expect_room(size_t most, const char* kind) const {
    if (objects_.size() == most) refuse(ENOMEM, "all {} {} are in use", most, kind);
  }

  bool empty() const { return objects_.empty(); }
  size_t size() const { return objects_.size(); }

  Object* add(std::unique_ptr<Object> object) {
    if constexpr (requires { object->handle; }) object->handle = next_handle_++;
    Object* const pointer = object.get();
    objects_.emplace(pointer, std::move(object));
    observe::tell<&Observer::on_created>(pointer, kind_);
    return pointer;
  }

  std::unique_ptr<Object> remove(Object* object) {
    auto entry = objects_.extract(object);
    if (!entry) refuse(ENOENT, "the object does not belong to its context");
    observe::tell<&Observer::on_destroyed>(object, false);
    return std::move(entry.mapped());
  }

 private:
  const char* kind_;
  std::unordered_map<Object*, std::unique_ptr<Object>> objects_;
  uint32_t next_handle_ = 0;
};

struct Context : verbs_context {
  explicit Context(Nic::User opened) : verbs_context{}, user(std::move(opened)) {}

  /// Gives the context its descriptors and its events. Call this without the RNIC's lock.
  void connect();

  /// librdmacm never opens a device twice. So a forked child goes on with an inherited context that
  /// has no queues, on an RNIC of its own.
  Nic& nic() {
    if (user.nic().inherited()) [[unlikely]]
      adopt_after_fork();
    return user.nic();
  }
  [[gnu::cold]] void adopt_after_fork();

  /// Returns a copy of the port. Call this before taking the RNIC's lock.
  rdma::Port port() const { return DeviceTable::instance().port(context.device); }

  /// The object in a field of a request. Throws unless it is one of this context's.
  template <typename Object, typename Public>
  Object& own(Public* object, const char* field) const {
    if (object == nullptr || object->context != &context) {
      refuse(EINVAL, "{} is null, or belongs to another context", field);
    }
    return *reinterpret_cast<Object*>(object);
  }

  Nic::User user;
  size_t channels = 0;
  /// The descriptor behind `cmd_fd`, which programs copy but which takes no commands.
  Descriptor node;
  EventQueue<ibv_async_event> async_events;
  // Closing the device destroys what is left, from the last of these to the first.
  Owned<Td> tds{"thread domain"};
  Owned<Pd> pds{"PD"};
  Owned<Mr> mrs{"region"};
  Owned<Mw> mws{"window"};
  Owned<rdma::AddressHandle> ahs{"address handle"};
  Owned<Xrcd> xrcds{"XRC domain"};
  Owned<Cq> cqs{"CQ"};
  Owned<Srq> srqs{"SRQ"};
  Owned<Qp> qps{"QP"};
};

inline bool is_ours(const ibv_context* context) { return is_ours(context->device); }

inline Context& context_of(ibv_context* context) {
  return *static_cast<Context*>(verbs_get_ctx(context));
}

/// Throws if a `comp_mask` or a set of flags has bits besides the `known`.
inline void check_bits(const char* field, uint64_t bits, uint64_t known) {
  if ((bits & ~known) != 0)
    decline(EOPNOTSUPP, "{} has the unsupported bits {:#x}", field, bits & ~known);
}

/// Runs a verb that destroys an object. A forked child has dropped its parent's objects already.
template <typename Body>
int guarded_destroy(const char* verb, ibv_context* context, Body body) noexcept {
  Context& owner = context_of(context);
  return owner.user.nic().inherited() ? 0 : guarded(verb, [&] { body(owner); });
}

/// The stock `ibv_ack_*` functions count into the public structure and signal its condition.
template <typename Object>
void prepare_for_events(Object& object) {
  pthread_mutex_init(&object.mutex, nullptr);
  pthread_cond_init(&object.cond, nullptr);
}

/// Waits until `done`, which is asked under the mutex. Returns false if an observer ends the wait.
bool await_acknowledgements(const void* object, pthread_mutex_t& mutex, pthread_cond_t& condition,
                            const std::function<bool()>& done);

/// Frees an object once its events are acknowledged. If they are not, it stays for a late one.
template <typename Object, typename Public>
void free_when_acknowledged(std::unique_ptr<Object> object, Public& base,
                            const std::function<bool()>& done) {
  if (!await_acknowledgements(&base, base.mutex, base.cond, done)) std::ignore = object.release();
}

// Each enters, in a new context's tables, the verbs that programs reach through them.

void offer_queries(verbs_context& context);
void offer_domains(verbs_context& context);
void offer_memory(verbs_context& context);
void offer_completions(verbs_context& context);
void offer_extended_completions(verbs_context& context);
void offer_shared_receive_queues(verbs_context& context);
void offer_queue_pairs(verbs_context& context);
void offer_posting(verbs_context& context);

// What the extended interfaces share with the plain ones.

/// Throws unless the range lies in the buffer, and that is one of the PD's.
void check_buffer(const void* buffer, const ibv_pd* pd, const void* address, size_t length);

/// With a `clock`, the CQ's completions have timestamps.
Cq* create_cq(Context& owner, int cqe, void* cq_context, ibv_comp_channel* channel, int comp_vector,
              uint64_t (*clock)() = nullptr, const Td* thread_domain = nullptr);
/// Takes the CQ's lock, and drives its shard if it is empty. Returns the number of completions.
template <typename Entry>
size_t take_completions(Cq& cq, std::span<Entry> completions) {
  std::unique_lock lock = cq.home.enter();
  Shard& shard = *lock.mutex();
  rdma::CompletionQueue& queue = *cq.queue;
  if (queue.empty() || shard.worker().wants_poll()) {
    if (queue.empty() && queue.overflowed()) {
      rarely([] { refuse(EOVERFLOW, "the CQ has overflowed, and must be destroyed"); });
    }
    const bool has_moved = shard.poll();
    // A program that has had an event for a completion must find it.
    const bool holds_back =
        shard.worker().awaits_reply() && cq.channel == nullptr && !queue.empty();
    if (holds_back || (queue.empty() && !has_moved)) {
      if (!holds_back) queue.note_poll();
      lock.unlock();
      shard.worker().give_way();
      return 0;
    }
  }
  return queue.pop(completions);
}

/// Posts to a send queue through `post`, which returns an errno, and sends when the time has come.
template <typename Post>
int post_sends(Qp& qp, Post post) {
  SharedPair& shared = *qp.shared;
  const std::lock_guard lock(shared.shard);
  rdma::QueuePair& pair = *shared.pair;
  const rdma::SendQueue& sends = pair.sends();
  const size_t backlog = sends.size();
  const int refusal = post(pair);
  const bool is_lone_write =
      backlog == 0 && sends.size() == 1 && sends.front().opcode == IBV_WR_RDMA_WRITE;
  shared.shard.worker().on_posted({backlog, pair.ends_unsignalled_run()});
  if (is_lone_write) shared.shard.worker().on_lone_write();
  if (shared.shard.worker().can_offer_batch() && sends.size() > backlog && pair.expect_repeats())
    shared.shard.worker().offer_batch(&shared);
  return refusal;
}

/// Gives the QP its `ibv_wr_*` functions. Throws if it cannot do one of `send_ops_flags`.
void extend_qp(Qp& qp, uint64_t send_ops_flags);

}  // namespace softrnic::provider
