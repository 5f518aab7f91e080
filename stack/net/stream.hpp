// TCP connections, and the interfaces at which an engine meets a link that carries them.
#pragma once

#include <functional>
#include <memory>

#include "stack/base/bytes.hpp"
#include "stack/base/time.hpp"
#include "stack/net/socket_name.hpp"

namespace softrnic::net {

/// The link calls a user only from its `receive`, during which no stream may be destroyed.
class StreamUser {
 public:
  virtual ~StreamUser() = default;

  virtual void on_connected(Time now) = 0;
  /// The bytes are lent for the length of the call.
  virtual void on_data(Bytes bytes, Time now) = 0;
  /// Whether these bytes, if they came next, would be one record that ends in its CRC-32C. A link
  /// that reads them for a checksum of its own can check that CRC in the same pass.
  virtual bool is_record_with_crc(Bytes /*bytes*/) const { return false; }
  /// Takes the place of `on_data` for such a record, if its CRC is right.
  virtual void on_checked_record(Bytes record, Time now) { on_data(record, now); }
  /// A stream that pushed back has room again, or its backlog has shrunk.
  virtual void on_writable() = 0;
  /// Nothing more will arrive. `error` is 0 for the peer's FIN, and an errno otherwise. An error
  /// may still follow a FIN.
  virtual void on_end(int error, Time now) = 0;
};

/// Writes the records of a run, one after the other.
class RecordWriter {
 public:
  /// Returns false to abandon the record, which ends the run.
  virtual bool write(MutableBytes record) = 0;

 protected:
  ~RecordWriter() = default;
};

class PortMapClient;
class StreamNetwork;

/// One bound TCP socket. Destroying it closes it, as `close` does.
class Stream {
 public:
  /// An acceptor must give the new stream a user, or destroy it.
  using Acceptor = std::function<void(std::unique_ptr<Stream> accepted, Time now)>;

  /// One reservation may ask for at most this much.
  static constexpr size_t kMaxRecord = 66 << 10;

  virtual ~Stream() = default;

  virtual void set_user(StreamUser& user) = 0;
  virtual void set_traffic_class(uint8_t traffic_class) = 0;
  /// Throws if another socket listens there.
  virtual void listen(int backlog, Acceptor acceptor) = 0;
  /// Throws if the attempt cannot even begin. A later failure comes as `on_end`.
  virtual void connect(const SocketName& remote) = 0;

  /// Returns a stream for another try, after this one has been refused or aborted in its handshake.
  /// It is null if the caller is to bind one.
  virtual std::unique_ptr<Stream> pass_on_port() { return nullptr; }
  /// Goes on in another shard's link of the same kind. The stream does not listen, and has no
  /// bytes on their way. The caller holds both shards' locks.
  virtual void move_to(StreamNetwork& network) = 0;

  virtual SocketName local() const = 0;
  virtual SocketName remote() const = 0;
  /// Returns the payload size of a full TCP segment.
  virtual size_t segment_size() const = 0;

  /// Whether a segment that is not full costs much, since it ends a segmentation offload.
  virtual bool prefers_full_segments() const { return false; }
  /// A busy user commits records until it has this many bytes, and then flushes and lets other
  /// streams have their turns.
  virtual size_t turn_size() const { return 256 << 10; }

  /// Returns room for one record, which starts a TCP segment where it can, or none when the link
  /// pushes back. A reservation that is not committed lapses with the next one.
  virtual MutableBytes reserve(size_t size) = 0;
  virtual void commit() = 0;
  /// Sends what has been committed. This must come before any other stream's `reserve`.
  virtual void flush(Time now) = 0;
  /// Commits up to `most` records that each fill a segment, and returns their number. More is to
  /// follow, so the link may send them at once.
  virtual size_t commit_run(size_t size, size_t most, RecordWriter& writer, Time /*now*/) {
    for (size_t count = 0; count < most; ++count) {
      const MutableBytes record = reserve(size);
      if (record.empty() || !writer.write(record)) return count;
      commit();
    }
    return most;
  }
  /// Counts the committed bytes that the link would lose if the process were to exit now.
  virtual size_t backlog() const = 0;

  /// While paused, the link calls neither `on_data` nor, for a FIN, `on_end`.
  virtual void pause(bool paused) = 0;
  /// Sends a FIN behind what has been committed.
  virtual void finish() = 0;
  /// Resets the connection. The user hears nothing more.
  virtual void abort() = 0;
};

class StreamNetwork {
 public:
  virtual ~StreamNetwork() = default;

  /// Port 0 asks for any free one. Throws if the name is taken.
  virtual std::unique_ptr<Stream> bind(const Binding& binding) = 0;
  /// Returns null if the network cannot ask other hosts where their iWARP listeners are.
  virtual PortMapClient* port_mapper() { return nullptr; }
  /// A network that hands out another's streams returns that one.
  virtual StreamNetwork& base() { return *this; }
};

/// A protocol over TCP that does no I/O of its own.
class StreamEngine {
 public:
  virtual ~StreamEngine() = default;

  /// Runs the timers that are due and sends a bounded burst. Returns the number of records.
  virtual size_t transmit(Time now) = 0;
  /// Returns when `transmit` next has work, if nothing is received or posted before then.
  virtual Time next_deadline() const = 0;
  virtual uint64_t requests_received() const = 0;
};

}  // namespace softrnic::net
