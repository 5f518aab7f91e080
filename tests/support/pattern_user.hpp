// The user of a TCP stream, which sends a known pattern of bytes and checks what it receives.
#pragma once

#include <random>
#include <vector>

#include "stack/net/stream.hpp"

namespace softrnic::test {

/// Every stream in the tests carries these bytes, so a byte that is out of place shows.
inline uint8_t pattern(size_t offset) { return uint8_t(offset * 2654435761U >> 13); }

inline void fill(MutableBytes bytes, size_t offset) {
  for (uint8_t& byte : bytes) byte = pattern(offset++);
}

inline size_t count_wrong(Bytes bytes, size_t offset) {
  size_t wrong = 0;
  for (const uint8_t byte : bytes) wrong += size_t{byte != pattern(offset++)};
  return wrong;
}

struct PatternUser final : net::StreamUser, net::RecordWriter {
  void adopt(std::unique_ptr<net::Stream> adopted) {
    stream = std::move(adopted);
    stream->set_user(*this);
  }

  net::Stream::Acceptor acceptor() {
    return [this](std::unique_ptr<net::Stream> accepted, Time /*now*/) {
      adopt(std::move(accepted));
      connected = true;
    };
  }

  /// Commits one record, unless the stream pushes back.
  bool write(size_t size) {
    const MutableBytes room = stream->reserve(size);
    writable = !room.empty();
    if (!writable) return false;
    fill(room, sent);
    stream->commit();
    sent += size;
    return true;
  }

  /// Commits a run of records, and returns their number.
  size_t write_run(size_t size, size_t most, Time now) {
    return stream->commit_run(size, most, *this, now);
  }
  bool write(MutableBytes record) override {
    if (sent >= abandons_at) return false;
    fill(record, sent);
    sent += record.size();
    return true;
  }

  /// Writes records of up to `longest` bytes while it can, and sends the FIN after `total` bytes.
  void pump(size_t total, size_t longest, std::mt19937& random, Time now) {
    if (!connected || !writable || sent == total) return;
    while (sent < total && write(std::min(total - sent, 1 + random() % longest))) {
    }
    if (sent == total) stream->finish();
    stream->flush(now);
  }

  void on_connected(Time /*now*/) override { connected = true; }
  void on_data(Bytes bytes, Time /*now*/) override {
    wrong += count_wrong(bytes, received);
    received += bytes.size();
    lent = bytes;
  }
  void on_writable() override { writable = true; }
  void on_end(int error, Time /*now*/) override { ends.push_back(error); }

  std::unique_ptr<net::Stream> stream;
  bool connected = false;
  bool writable = true;
  size_t sent = 0;
  /// A run ends at the record that would begin here.
  size_t abandons_at = SIZE_MAX;
  size_t received = 0;
  size_t wrong = 0;
  Bytes lent;
  std::vector<int> ends;
};

}  // namespace softrnic::test
