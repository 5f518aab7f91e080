// A host's TCP. It does no I/O: it takes segments and the time, and gives segments and a deadline.
#pragma once

#include <list>
#include <map>

#include "stack/net/tcp/connection.hpp"
#include "stack/net/tcp/directory.hpp"

namespace softrnic::net::tcp {

struct Listener {
  size_t backlog = 0;
  uint8_t traffic_class = 0;
  Stream::Acceptor acceptor;
  /// These handshakes are under way, oldest first. A finished one goes to the acceptor at once.
  std::list<Connection*> half_open;
};

/// An endpoint must outlive its streams.
class Endpoint final : public StreamNetwork {
 public:
  /// With more connections than this, TIME-WAIT is skipped.
  static constexpr size_t kMostWithTimeWait = 16384;
  /// Sending is tried again this soon after the link has pushed back.
  static constexpr Duration kStallPause = 20us;
  /// While the link stays stalled, one connection that waits for it is called this often.
  static constexpr Duration kLongestLinkWait = 100us;

  Endpoint(IpLayer& ip, const Settings& settings, Counters& counters,
           RandomSource random = secure_random, PortAuthority* authority = nullptr);

  std::unique_ptr<Stream> bind(const Binding& binding) override;

  /// Makes this the endpoint of one shard. Only the first shard's binds.
  void serve_shard(size_t shard, Directory& directory) {
    shard_ = shard;
    directory_ = &directory;
  }
  /// Returns the shard that is to receive a TCP packet.
  size_t shard_of(const Datagram& datagram);

  /// Takes a TCP packet for one of the host's addresses. Returns why it is dropped, or nothing.
  std::optional<Drop> receive(Datagram& datagram, Time now);
  std::optional<Drop> on_error(const DeliveryError& error);
  /// Tells users what has happened other than by `receive`, and returns how many were told.
  size_t notify(Time now);
  /// Runs the timers that are due, and sends what is ready.
  void transmit(Time now);

  /// Returns when `notify` or `transmit` has work next, if nothing arrives.
  Time next_deadline() const;
  /// Whether a peer would miss something if the process were to exit now. Visits every connection.
  bool has_unacknowledged() const;
  size_t connections() const { return connections_.size(); }

 private:
  friend class Socket;

  struct Entry {
    /// A closed connection leaves the table, and lives on for as long as its stream does.
    std::shared_ptr<Connection> connection;
    /// A half-open connection has a listener, and a place in that listener's list.
    Listener* listener = nullptr;
    std::list<Connection*>::iterator place;
  };
  using Table = std::map<Key, Entry>;

  static Key key_of(const Flow& outbound);
  InitialNumbers initial_numbers_of(const Key& key, Time now) const;
  Table::iterator find_again(const Key& key);
  Entry& add(const Flow& outbound, Time now);
  void remove(Table::iterator position);
  void remove(const Connection& connection);

  std::shared_ptr<Connection> connect(const Flow& flow);
  void pass_on(Connection& connection, Endpoint& next);
  void stop_listening(Listener& listener);
  std::optional<Drop> receive_unpredicted(Datagram& datagram, Time now);
  std::optional<Drop> receive_unknown(const Flow& flow, const Segment& segment, Time now);
  bool make_room(Listener& listener, Time now);
  size_t notify_all(Time now);
  void run_round(Time now);
  void call_link_waiter(Time now);
  void hand_over(Entry& entry, Time now);

  IpLayer& ip_;
  Context context_;
  std::array<uint32_t, 4> secret_;
  PortSpace ports_;
  Table connections_;
  Table::iterator latest_ = connections_.end();
  /// A user may open a connection in the place of the very one that is calling it.
  std::vector<std::shared_ptr<Connection>> replaced_;
  size_t shard_ = 0;
  Directory* directory_ = nullptr;
  /// The time of the latest `transmit` is kept, since `Stream::connect` is not given one.
  Time now_;
  Time waiter_called_at_;
};

}  // namespace softrnic::net::tcp
