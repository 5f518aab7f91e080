// One kernel TCP socket, as a stream.
#pragma once

#include <vector>

#include "stack/link/sockets/segment_runs.hpp"
#include "stack/link/sockets/tcp_link.hpp"

namespace softrnic::link {

class TcpSocket final : public net::Stream, public TcpLink::Watched {
 public:
  TcpSocket(TcpLink& link, const net::Binding& binding, uint32_t twin_interface = 0);
  TcpSocket(TcpLink& link, Descriptor accepted, const net::SocketName& remote);
  TcpSocket(const TcpSocket&) = delete;
  TcpSocket& operator=(const TcpSocket&) = delete;
  ~TcpSocket() override;

  void set_user(net::StreamUser& user) override { user_ = &user; }
  void set_traffic_class(uint8_t traffic_class) override;
  void listen(int backlog, Acceptor acceptor) override;
  void connect(const net::SocketName& remote) override;

  void move_to(net::StreamNetwork& network) override;
  net::SocketName local() const override;
  net::SocketName remote() const override { return remote_; }
  size_t segment_size() const override;
  bool prefers_full_segments() const override { return runs_.aligns(); }
  size_t turn_size() const override;

  MutableBytes reserve(size_t size) override;
  void commit() override {
    staged_ += reserved_;
    runs_.add(reserved_);
  }
  void flush(Time now) override;
  size_t backlog() const override { return backlog_.size() - backlog_sent_; }

  void pause(bool paused) override;
  void finish() override;
  void abort() override;

  // The link calls these. Each returns whether data came.

  bool on_events(uint32_t events, Time now) override;
  bool read(Time now);

 private:
  enum class State : uint8_t { kBound, kListening, kConnecting, kOpen, kPeerFinished, kDead };

  void set_option(int level, int name, int value) const;
  void lend();
  void align_records();
  void open(uint32_t twin_interface);
  void start_listening(int backlog, Acceptor acceptor);
  void start_connecting();
  void connect_again_unbound(Time now);
  bool has_unread_before_error() const { return error_ != 0 && paused_ && state_ == State::kOpen; }
  void accept_some(Time now);
  size_t send(Bytes bytes);
  void send_staged();
  void send_backlog();
  void end(int error, Time now);
  void update_epoll();

  TcpLink* link_;
  SharedDescriptor socket_;
  bool is_lent_ = false;
  State state_;
  net::Binding binding_;
  uint8_t traffic_class_ = 0;
  bool tries_own_interface_ = false;
  std::vector<std::unique_ptr<TcpSocket>> twins_;
  std::shared_ptr<MapperSocket> mapper_;
  net::SocketName remote_;
  net::StreamUser* user_ = nullptr;
  Acceptor acceptor_;
  uint32_t epoll_events_ = 0;
  bool paused_ = false;
  bool finishing_ = false;
  /// The errno of a failed send, which is reported when the data before it has been read.
  int error_ = 0;

  /// The bytes that this socket has committed and reserved in the link's outbound buffer.
  size_t staged_ = 0;
  size_t reserved_ = 0;
  SegmentRuns runs_;
  /// The bytes that the kernel had no room for.
  std::vector<uint8_t> backlog_;
  size_t backlog_sent_ = 0;
};

}  // namespace softrnic::link
