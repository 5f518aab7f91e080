// The user's handle: a bound name that becomes a listener or a connection.
#pragma once

#include "stack/net/tcp/endpoint.hpp"

namespace softrnic::net::tcp {

class Socket final : public Stream {
 public:
  /// A finished handshake does not wait to be accepted, so the backlog counts only those under
  /// way. Programs ask for as few as 0, and then open hundreds of connections at once.
  static constexpr int kLeastBacklog = 256;
  static constexpr int kMostBacklog = 4096;

  Socket(Endpoint& endpoint, std::unique_ptr<PortClaim> claim);
  Socket(Endpoint& endpoint, std::shared_ptr<Connection> accepted);
  ~Socket() override;

  void set_user(StreamUser& user) override;
  void set_traffic_class(uint8_t traffic_class) override;
  void listen(int backlog, Acceptor acceptor) override;
  void connect(const SocketName& remote) override;

  std::unique_ptr<Stream> pass_on_port() override;
  void move_to(StreamNetwork& network) override;
  SocketName local() const override;
  SocketName remote() const override;
  size_t segment_size() const override { return connection_ ? connection_->segment_size() : 0; }

  [[gnu::flatten]] MutableBytes reserve(size_t size) override {
    return connection_ ? connection_->reserve(size) : MutableBytes();
  }
  [[gnu::flatten]] void commit() override { connection_->commit(); }
  void flush(Time now) override;
  size_t commit_run(size_t size, size_t most, RecordWriter& writer, Time now) override;
  size_t backlog() const override { return connection_ ? connection_->backlog() : 0; }

  void pause(bool paused) override;
  void finish() override;
  void abort() override;

 private:
  Endpoint* endpoint_;
  std::unique_ptr<Listener> listener_;
  /// An accepted connection has no claim of its own.
  std::unique_ptr<PortClaim> claim_;
  std::shared_ptr<Connection> connection_;

  // These settings are kept for the connection that `connect` makes.
  StreamUser* user_ = nullptr;
  uint8_t traffic_class_ = 0;
  bool paused_ = false;
};

}  // namespace softrnic::net::tcp
