// The one interface that a wire protocol implements under the verbs objects.
#pragma once

#include <infiniband/verbs.h>

#include <memory>

#include "stack/rdma/port.hpp"

namespace softrnic::rdma {

class QueuePair;

/// A transport's half of one QP. It takes work from the QP's queues and completes it there.
class Endpoint {
 public:
  virtual ~Endpoint() = default;

  virtual uint32_t number() const = 0;
  /// Throws if the transport cannot reach the peer that `address` names.
  virtual void check_address(const ibv_ah_attr& address, const Port& port) const = 0;
  /// The program has changed the QP's attributes, and perhaps its state.
  virtual void on_modified(ibv_qp_state previous, const Port& port) = 0;
  virtual void on_send_posted() = 0;
};

class Transport {
 public:
  virtual ~Transport() = default;

  /// Throws if the QP's type is not supported or no QP number is free.
  virtual std::unique_ptr<Endpoint> attach(QueuePair& qp) = 0;
};

}  // namespace softrnic::rdma
