// The base of a link that changes or records what passes through another link's streams.
#pragma once

#include "stack/link/stream_link.hpp"

namespace softrnic::link {

class WrappingStreamLink : public StreamLink {
 public:
  explicit WrappingStreamLink(std::unique_ptr<StreamLink> inner) : inner_(std::move(inner)) {}

  std::unique_ptr<net::Stream> bind(const net::Binding& binding) final {
    return wrap(inner_->bind(binding), false);
  }
  net::PortMapClient* port_mapper() final { return inner_->port_mapper(); }
  size_t receive(Time now) override { return inner_->receive(now); }
  void flush(Time now) override { inner_->flush(now); }
  Time next_deadline() const override { return inner_->next_deadline(); }
  int descriptor() const final { return inner_->descriptor(); }
  bool has_unacknowledged() const final { return inner_->has_unacknowledged(); }

  virtual std::unique_ptr<net::Stream> wrap(std::unique_ptr<net::Stream> stream, bool accepted) = 0;

 private:
  friend class StreamWrapper;

  std::unique_ptr<StreamLink> inner_;
};

/// A stream that passes every call on to the inner stream, and every event on to the user.
class StreamWrapper : public net::Stream, public net::StreamUser {
 public:
  StreamWrapper(WrappingStreamLink& link, std::unique_ptr<net::Stream> inner)
      : inner_(std::move(inner)), link_(&link) {
    inner_->set_user(*this);
  }

  void set_user(net::StreamUser& user) final { user_ = &user; }
  void set_traffic_class(uint8_t traffic_class) override {
    inner_->set_traffic_class(traffic_class);
  }
  void listen(int backlog, Acceptor acceptor) final {
    inner_->listen(backlog, [this, next = std::move(acceptor)](auto accepted, Time now) {
      next(link_->wrap(std::move(accepted), true), now);
    });
  }
  void connect(const net::SocketName& remote) override { inner_->connect(remote); }
  void move_to(net::StreamNetwork& network) override {
    link_ = &static_cast<WrappingStreamLink&>(network);
    inner_->move_to(*link_->inner_);
  }
  net::SocketName local() const final { return inner_->local(); }
  net::SocketName remote() const final { return inner_->remote(); }
  size_t segment_size() const final { return inner_->segment_size(); }
  bool prefers_full_segments() const final { return inner_->prefers_full_segments(); }
  size_t turn_size() const final { return inner_->turn_size(); }
  MutableBytes reserve(size_t size) override { return inner_->reserve(size); }
  void commit() override { inner_->commit(); }
  void flush(Time now) override { inner_->flush(now); }
  size_t backlog() const override { return inner_->backlog(); }
  void pause(bool paused) final { inner_->pause(paused); }
  void finish() override { inner_->finish(); }
  void abort() override { inner_->abort(); }

  void on_connected(Time now) override { user_->on_connected(now); }
  void on_data(Bytes bytes, Time now) override { user_->on_data(bytes, now); }
  void on_writable() override { user_->on_writable(); }
  void on_end(int error, Time now) override { user_->on_end(error, now); }

 protected:
  std::unique_ptr<net::Stream> inner_;
  net::StreamUser* user_ = nullptr;

 private:
  WrappingStreamLink* link_;
};

}  // namespace softrnic::link
