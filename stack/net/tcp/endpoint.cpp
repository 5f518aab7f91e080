#include "stack/net/tcp/endpoint.hpp"

#include <bit>
#include <boost/uuid/name_generator_sha1.hpp>
#include <utility>

#include "stack/base/crc.hpp"
#include "stack/base/error.hpp"
#include "stack/base/rarely.hpp"
#include "stack/net/checksum.hpp"
#include "stack/net/tcp/socket.hpp"

namespace softrnic::net::tcp {
namespace {

using enum Connection::State;

/// A shorter record gains nothing from having its CRC taken beside the checksum.
constexpr size_t kLongRecord = 512;

/// Our own port is the upper half of the `ports`.
Key make_key(const IpAddress& own, const IpAddress& peer, uint32_t ports) {
  using Halves = std::array<uint64_t, 2>;
  const auto local = std::bit_cast<Halves>(own.gid());
  const auto remote = std::bit_cast<Halves>(peer.gid());
  return {ports, remote[1], remote[0], local[1], local[0]};
}

/// The payload must begin with the two ports.
Key key_of_arrival(const Datagram& datagram) {
  return make_key(datagram.flow.destination, datagram.flow.source,
                  std::rotl(Reader(datagram.payload).u32(), 16));
}

struct Verdict {
  bool is_intact = false;
  bool has_right_crc = false;
};

/// Checks a segment that has a plain header, and a payload that ends in its CRC-32C.
[[gnu::noinline]] Verdict check_record(const Datagram& datagram) {
  const auto [checksum, crc] = transport_checksum_and_crc32c(
      datagram.flow, Protocol::kTcp, datagram.payload.first(PlainHeader::size()),
      datagram.payload.subspan(PlainHeader::size()));
  return {checksum == 0, crc == kCrc32cResidue};
}

}  // namespace

Endpoint::Endpoint(IpLayer& ip, const Settings& settings, Counters& counters, RandomSource random,
                   PortAuthority* authority)
    : ip_(ip),
      context_(ip, settings, counters),
      secret_{random(), random(), random(), random()},
      ports_({PortTable::Rules::kTcp, std::move(random), authority}) {}

std::unique_ptr<Stream> Endpoint::bind(const Binding& binding) {
  const IpAddress& address = binding.name.address;
  // As on any host, a loopback address can be bound, though no segment comes for it.
  if (!address.is_unspecified() && !address.is_loopback() && !ip_.is_own(address)) {
    refuse(EADDRNOTAVAIL, "{} is not an address of this port; see --addr", address.to_string());
  }
  ports_.release_departed();
  replaced_.clear();
  return std::make_unique<Socket>(*this, std::make_unique<PortClaim>(ports_, binding));
}

// The table.

Key Endpoint::key_of(const Flow& outbound) {
  return make_key(outbound.source, outbound.destination,
                  uint32_t{outbound.source_port} << 16 | outbound.destination_port);
}

// RFC 6528: a 4 µs clock, plus a keyed hash of the addresses and ports. A name-based UUID is such
// a hash. The timestamps get an offset too, so that they do not give away the uptime.
InitialNumbers Endpoint::initial_numbers_of(const Key& key, Time now) const {
  const boost::uuids::name_generator_sha1 hash(std::bit_cast<boost::uuids::uuid>(secret_));
  const auto words = std::bit_cast<std::array<uint32_t, 4>>(hash(&key, sizeof key));
  return {Sequence(words[0] + uint32_t(now.time_since_epoch() / 4us)), words[3]};
}

// Segments come in runs.
Endpoint::Table::iterator Endpoint::find_again(const Key& key) {
  if (latest_ != connections_.end() && latest_->first == key) [[likely]]
    return latest_;
  return latest_ = rarely([this, key] { return connections_.find(key); });
}

Endpoint::Entry& Endpoint::add(const Flow& outbound, Time now) {
  const Key key = key_of(outbound);
  if (directory_ != nullptr) directory_->enter(key, shard_);
  return connections_[key] = {
             std::make_shared<Connection>(context_, outbound, initial_numbers_of(key, now))};
}

[[gnu::noinline]] void Endpoint::remove(Table::iterator position) {
  const Entry& entry = position->second;
  if (entry.listener != nullptr) entry.listener->half_open.erase(entry.place);
  if (entry.connection->state() != kClosed) entry.connection->close();
  entry.connection->SendHook::unlink();
  if (directory_ != nullptr) directory_->remove(position->first, shard_);
  latest_ = connections_.end();
  connections_.erase(position);
}

// The connection's place in the table may have gone to a newer connection.
[[gnu::noinline]] void Endpoint::remove(const Connection& connection) {
  const auto found = connections_.find(key_of(connection.flow()));
  if (found != connections_.end() && found->second.connection.get() == &connection) remove(found);
}

// Shards.

void Endpoint::pass_on(Connection& connection, Endpoint& next) {
  const Key key = key_of(connection.flow());
  const auto found = connections_.find(key);
  if (found != connections_.end() && found->second.connection.get() == &connection) {
    if (const auto old = next.connections_.find(key); old != next.connections_.end())
      next.remove(old);
    directory_->enter(key, next.shard_);
    directory_->remove(key, shard_);
    latest_ = connections_.end();
    next.connections_.insert(connections_.extract(found));
  }
  connection.move_to(next.context_);
}

// A SYN that ends an old connection of another shard goes on to the listeners.
size_t Endpoint::shard_of(const Datagram& datagram) {
  constexpr size_t kFlagsOffset = 13;
  if (datagram.payload.size() < kMinHeaderSize) return 0;
  const Key key = key_of_arrival(datagram);
  const auto found = find_again(key);
  if (found == connections_.end()) return directory_->shard_of(key);
  if (shard_ == 0 || (datagram.payload[kFlagsOffset] & kSyn) == 0) return shard_;
  Datagram syn = datagram;
  Segment segment;
  const Connection& old = *found->second.connection;
  if (accept_segment(syn, segment) || !(old.state() == kClosed || old.yields_to(segment.header))) {
    return shard_;
  }
  remove(found);
  return 0;
}

// Opening.

std::shared_ptr<Connection> Endpoint::connect(const Flow& flow) {
  if (const auto old = connections_.find(key_of(flow)); old != connections_.end()) {
    if (old->second.connection->state() != kClosed) {
      refuse(EADDRNOTAVAIL, "port {} has a connection to that peer already; bind another",
             flow.source_port);
    }
    replaced_.push_back(old->second.connection);
    remove(old);
  }
  return add(flow, now_).connection;
}

void Endpoint::stop_listening(Listener& listener) {
  for (Connection* connection : std::exchange(listener.half_open, {})) {
    connections_.at(key_of(connection->flow())).listener = nullptr;
    connection->abort();
  }
}

// RFC 9293 sections 3.10.7.1 and 3.10.7.2.
[[gnu::noinline]] std::optional<Drop> Endpoint::receive_unknown(const Flow& flow,
                                                                const Segment& segment, Time now) {
  const Header& header = segment.header;
  const auto id = ports_.table.find_listener(flow.destination_port, flow.destination);
  Listener* const listener = id ? ports_.listeners_by_id.at(*id) : nullptr;
  if (listener == nullptr || header.has(kAck)) {
    context_.output.reject(flow, segment, now);
    return Drop::kClosedPort;
  }
  if (!header.has(kSyn) || header.has(kRst | kFin)) return Drop::kBadTcpHeader;
  if (!make_room(*listener, now)) return Drop::kBacklogFull;
  Flow outbound = reversed(flow);
  outbound.traffic_class = listener->traffic_class;
  Entry& entry = add(outbound, now);
  entry.connection->answer(header, now);
  entry.listener = listener;
  entry.place = listener->half_open.insert(listener->half_open.end(), entry.connection.get());
  return std::nullopt;
}

// RFC 4987 section 3.4: a handshake that has had its time makes way for a new one.
bool Endpoint::make_room(Listener& listener, Time now) {
  if (listener.half_open.size() < listener.backlog) return true;
  const Connection& oldest = *listener.half_open.front();
  if (now - oldest.state_since() < RoundTrip::kFirstTimeout) return false;
  remove(oldest);
  return true;
}

// Any data that came with the last ACK is waiting, and `notify` gives it to the new user.
[[gnu::noinline]] void Endpoint::hand_over(Entry& entry, Time now) {
  Listener& listener = *std::exchange(entry.listener, nullptr);
  listener.half_open.erase(entry.place);
  listener.acceptor(std::make_unique<Socket>(*this, entry.connection), now);
}

// Running.

std::optional<Drop> Endpoint::receive(Datagram& datagram, Time now) {
  const auto header = parse_plain_header(datagram.payload);
  const auto found = header ? find_again(key_of_arrival(datagram)) : connections_.end();
  if (found == connections_.end())
    return is_intact(datagram) ? receive_unpredicted(datagram, now) : Drop::kBadChecksum;
  Connection& connection = *found->second.connection;
  const Bytes payload = datagram.payload.subspan(PlainHeader::size());
  const bool checks_crc = payload.size() >= kLongRecord && !datagram.is_verified &&
                          connection.is_record_with_crc(payload);
  const Verdict verdict = checks_crc ? check_record(datagram) : Verdict{is_intact(datagram)};
  if (!verdict.is_intact) return Drop::kBadChecksum;
  if (connection.receive_predicted(*header, payload, verdict.has_right_crc, now))
    return std::nullopt;
  return receive_unpredicted(datagram, now);
}

[[gnu::noinline]] std::optional<Drop> Endpoint::receive_unpredicted(Datagram& datagram, Time now) {
  Segment segment;
  if (const auto drop = open_segment(datagram, segment)) return drop;
  const auto found = find_again(key_of(reversed(datagram.flow)));
  if (found == connections_.end()) return receive_unknown(datagram.flow, segment, now);
  Entry& entry = found->second;
  Connection& connection = *entry.connection;
  if (connection.state() == kClosed || connection.yields_to(segment.header)) {
    if (connection.state() == kClosed) connection.transmit(now);  // A reset may be owed.
    remove(found);
    return receive_unknown(datagram.flow, segment, now);
  }

  const bool was_half_open = entry.listener != nullptr;
  const auto drop = connection.receive(segment, now);
  const Connection::State state = connection.state();
  if (was_half_open && state != kSynReceived && state != kClosed) hand_over(entry, now);
  if (state == kTimeWait && connections_.size() > kMostWithTimeWait) {
    connection.transmit(now);
    connection.close();
  }
  return drop;
}

std::optional<Drop> Endpoint::on_error(const DeliveryError& error) {
  const auto found = connections_.find(key_of(error.flow));
  if (error.protocol != Protocol::kTcp || found == connections_.end()) return Drop::kClosedPort;
  return found->second.connection->on_error(error);
}

size_t Endpoint::notify(Time now) { return context_.to_notify.empty() ? 0 : notify_all(now); }

[[gnu::noinline]] size_t Endpoint::notify_all(Time now) {
  // Events that a user causes in here wait for the next call, so that this loop ends.
  List<Connection, NotifyTag> batch;
  batch.swap(context_.to_notify);
  size_t told = 0;
  for (; !batch.empty(); ++told) batch.front().notify(now);
  return told;
}

void Endpoint::transmit(Time now) {
  now_ = now;
  ports_.release_departed();
  while (Connection* const connection = context_.turns.pop_due(now)) connection->on_time(now);
  context_.stalled = false;
  if (context_.turns.has_ready()) run_round(now);
  if (!context_.link_waiters.empty()) call_link_waiter(now);
}

// Other connections may keep a slow link stalled for ever, and the line must move even so.
void Endpoint::call_link_waiter(Time now) {
  if (context_.stalled && now < waiter_called_at_ + kLongestLinkWait) return;
  waiter_called_at_ = now;
  context_.link_waiters.front().end_link_wait();
}

void Endpoint::run_round(Time now) {
  context_.turns.run_round([this] { return !context_.stalled; },
                           [&](Connection& connection) {
                             if (!connection.transmit(now)) return Turn::kHasMore;
                             if (connection.state() != kClosed) return Turn::kDone;
                             remove(connection);
                             return Turn::kDestroyed;
                           });
}

Time Endpoint::next_deadline() const {
  if (!context_.to_notify.empty()) return kAtOnce;
  const Time deadline = context_.turns.next_timer();
  if (!context_.turns.has_ready() && context_.link_waiters.empty()) return deadline;
  return context_.stalled ? std::min(deadline, now_ + kStallPause) : kAtOnce;
}

bool Endpoint::has_unacknowledged() const {
  return context_.turns.has_ready() || std::ranges::any_of(connections_, [](const auto& item) {
           return item.second.connection->has_unacknowledged();
         });
}

}  // namespace softrnic::net::tcp
