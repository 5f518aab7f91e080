#include "tools/probe/serve/cm_ids.hpp"

#include <poll.h>

#include "stack/link/sockets/socket_address.hpp"

namespace softrnic::probe {
namespace {

constexpr int kResolveMilliseconds = 10'000;
constexpr int kBacklog = 4;
constexpr uint8_t kMostRetries = 7;

uint8_t private_length(const Request& request) {
  if (request.data.size() > UINT8_MAX) refuse(EINVAL, "rdma_cm takes 255 bytes of private data");
  return uint8_t(request.data.size());
}

rdma_conn_param parameters_of(const Request& request) {
  return {.private_data = request.data.data(),
          .private_data_len = private_length(request),
          .responder_resources = request.depth,
          .initiator_depth = request.depth,
          .retry_count = kMostRetries,
          .rnr_retry_count = kMostRetries};
}

}  // namespace

CmIds::CmIds(const Device& device, Resources& resources)
    : device_(device),
      resources_(resources),
      channel_(created(rdma_create_event_channel(), "rdma_create_event_channel")) {
  stop_blocking(channel_->fd);
}

void CmIds::destroy(rdma_cm_id* id) {
  if (id->qp != nullptr) rdma_destroy_qp(id);
  rdma_destroy_id(id);
}

CmIds::Id CmIds::create_id() {
  rdma_cm_id* id = nullptr;
  require(rdma_create_id(channel_.get(), &id, nullptr, RDMA_PS_TCP), "rdma_create_id");
  return Id(id);
}

rdma_cm_id* CmIds::connection() const {
  if (connections_.empty()) refuse(ENOTCONN, "the case has no connection");
  return connections_.front().get();
}

uint16_t CmIds::listen() {
  if (listener_) refuse(EEXIST, "the case has its listener already");
  listener_ = create_id();
  require(rdma_bind_addr(listener_.get(), link::SocketAddress(device_.address).data()),
          "rdma_bind_addr");
  require(rdma_listen(listener_.get(), kBacklog), "rdma_listen");
  return be16toh(rdma_get_src_port(listener_.get()));
}

void CmIds::accept(const Request& request) {
  rdma_conn_param parameters = parameters_of(request);
  resources_.create_qp_on(connection());
  require(rdma_accept(connection(), &parameters), "rdma_accept");
}

void CmIds::reject(const Request& request) {
  require(rdma_reject(connection(), request.data.data(), private_length(request)), "rdma_reject");
}

void CmIds::connect(const Request& request, const net::IpAddress& peer) {
  if (!connections_.empty()) refuse(EEXIST, "the case has its connection already");
  rdma_conn_param parameters = parameters_of(request);
  rdma_cm_id* const id = connections_.emplace_back(create_id()).get();
  link::SocketAddress source(device_.address);
  link::SocketAddress destination(peer, request.port, device_.address.interface);
  require(rdma_resolve_addr(id, source.data(), destination.data(), kResolveMilliseconds),
          "rdma_resolve_addr");
  await(RDMA_CM_EVENT_ADDR_RESOLVED);
  require(rdma_resolve_route(id, kResolveMilliseconds), "rdma_resolve_route");
  await(RDMA_CM_EVENT_ROUTE_RESOLVED);
  resources_.create_qp_on(id);
  require(rdma_connect(id, &parameters), "rdma_connect");
}

void CmIds::disconnect() { require(rdma_disconnect(connection()), "rdma_disconnect"); }

std::optional<CmEvent> CmIds::take_event() {
  rdma_cm_event* event = nullptr;
  if (rdma_get_cm_event(channel_.get(), &event) != 0) return std::nullopt;
  const rdma_conn_param& parameters = event->param.conn;
  const auto* const data = static_cast<const uint8_t*>(parameters.private_data);
  CmEvent copy{event->event, event->status};
  if (data != nullptr) copy.private_data.assign(data, data + parameters.private_data_len);
  if (event->event == RDMA_CM_EVENT_CONNECT_REQUEST) connections_.emplace_back(event->id);
  rdma_ack_cm_event(event);
  return copy;
}

void CmIds::await(rdma_cm_event_type type) {
  pollfd readable{channel_->fd, POLLIN, 0};
  ::poll(&readable, 1, 2 * kResolveMilliseconds);
  const auto event = take_event();
  if (event && event->type == type) return;
  refuse(EHOSTUNREACH, "rdma_cm gives {} for {}", event ? rdma_event_str(event->type) : "nothing",
         rdma_event_str(type));
}

void CmIds::poll(Answer& answer) {
  while (answer.cm_events.size() < kQueueDepth) {
    const auto event = take_event();
    if (!event) return;
    if (event->type != RDMA_CM_EVENT_TIMEWAIT_EXIT) answer.cm_events.push_back(*event);
  }
}

}  // namespace softrnic::probe
