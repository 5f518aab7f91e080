// One iWARP connection's states: it passes from `Startup` to `RdmapStream` to `Shutdown`, and
// reports each step to its rdma_cm ID.
#pragma once

#include <memory>

#include "ddp/port_lookup.hpp"
#include "ddp/shutdown.hpp"
#include "ddp/startup.hpp"
#include "stack/base/list.hpp"
#include "stack/base/timers.hpp"

namespace softrnic::ddp {

class Engine;
class Endpoint;

struct Ready;
struct Pending;

/// The engine holds a connection until TCP is done, and the rdma_cm ID until it is destroyed.
class Connection final : public net::StreamUser,
                         public Timer,
                         public Hook<Ready>,
                         public Hook<Pending>,
                         public std::enable_shared_from_this<Connection> {
 public:
  /// This points to a listening ID's user, and expires when the ID is destroyed.
  using Listener = std::weak_ptr<rdma::ConnectorUser*>;

  Connection(Engine& engine, std::unique_ptr<net::Stream> stream);

  /// Starts as the initiator, on a stream that is connecting.
  void initiate(Endpoint& endpoint, const rdma::Route& route,
                const rdma::ConnectionParameters& parameters);
  /// Starts as the responder, on a stream that has been accepted.
  void await_request(Listener listener, Time now);

  // The program calls these, through rdma::Connector.

  void accept(const rdma::ConnectionParameters& parameters);
  void reject(Bytes private_data);
  void disconnect();
  /// The program has destroyed the ID or the QP, or is exiting.
  void abandon();

  // The engine and the link call these.

  void wake();
  /// Runs the timers and sends a bounded burst. Returns true if there is more to send at once.
  bool transmit(Time now);
  Time next_deadline() const;
  bool awaits_accept() const { return state_ == State::kAwaitingAccept; }
  /// Only a connection that `awaits_accept` can move.
  void move_to(Engine& engine);
  bool is_closed() const { return state_ == State::kClosed; }
  /// Gives up on a start-up that has not finished.
  void fail_startup(rdma::CmEventType type, int error, std::string_view reason);

  void on_connected(Time now) override;
  void on_data(Bytes bytes, Time now) override;
  bool is_record_with_crc(Bytes bytes) const override;
  void on_checked_record(Bytes record, Time now) override;
  void on_writable() override;
  void on_end(int error, Time now) override;

  rdma::ConnectorUser* user = nullptr;

 private:
  enum class State : uint8_t {
    /// TCP has failed, and the port mapper may yet name another port.
    kAwaitingMapper,
    kPausing,
    kConnecting,
    kAwaitingReply,
    kAwaitingRequest,
    kAwaitingAccept,
    kAwaitingRtr,
    kEstablished,
    kClosing,
    kClosed,
  };

  void look_up_port();
  void follow_lookup(Time now);
  void fail_to_connect(int error);
  void connect_again(uint16_t port);
  void take_startup_frame();
  void on_request(const mpa::StartupFrame& request);
  void send_rejection(Bytes private_data = {});
  void on_reply(const mpa::StartupFrame& reply);
  void start_rdmap(const Terms& terms);
  void establish(rdma::ConnectionParameters parameters = {});

  void wake_unless_at_rest();
  void feed_rdmap(Reader& in, Time now);
  void on_rdmap_fed(bool was_waiting);
  void feed_unread(Time now);
  void run_timer(Time now);
  bool send_startup_frame(Time now);

  void on_out_of_memory();
  void close();
  void finish(int error);
  void release_qp();
  void enter(State next, Duration limit = {});
  void report(rdma::CmEventType type, int status = 0, rdma::ConnectionParameters parameters = {});

  Engine* engine_;
  std::unique_ptr<net::Stream> stream_;
  rdma::Route route_;
  Listener listener_;
  Endpoint* endpoint_ = nullptr;
  State state_ = State::kConnecting;
  /// The program has been told of the connection, and not yet of its end.
  bool owes_disconnect_ = false;

  /// The lookup lasts until it has an answer, or start-up has ended.
  std::unique_ptr<PortLookup> lookup_;
  /// Why TCP has failed, while the state is `kAwaitingMapper`.
  int connect_error_ = 0;
  Startup startup_;
  std::optional<RdmapStream> rdmap_;
  Shutdown shutdown_;
  /// These bytes have arrived, and neither start-up nor RDMAP can take them yet.
  std::vector<uint8_t> unread_;

  /// The state may last this long. The program's calls bring no time, so `transmit` starts it.
  Duration limit_{};
  Time deadline_ = kNever;
};

}  // namespace softrnic::ddp
