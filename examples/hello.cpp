// An RDMA WRITE between two processes, on RoCE or iWARP, in software or on a hardware RNIC.
//
//   g++ -std=c++20 hello.cpp -o hello -lrdmacm -libverbs
//   softrnic run -- ./hello 127.0.0.1 &
//   softrnic run -- ./hello 127.0.0.1 'Hello, world'

#include <endian.h>
#include <rdma/rdma_verbs.h>

#include <algorithm>
#include <array>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <string_view>

namespace {

constexpr const char* kPort = "7471";
using Buffer = std::array<char, 256>;

/// What the server tells the client as it accepts: where to write. Big-endian.
struct Target {
  uint64_t address;
  uint64_t key;
};

void require(bool succeeded, const char* what) {
  if (succeeded) return;
  std::perror(what);
  std::exit(1);
}

void require_success(int completions, const ibv_wc& completion) {
  require(completions == 1, "wait for a completion");
  if (completion.status == IBV_WC_SUCCESS) return;
  std::fprintf(stderr, "work request failed: %s\n", ibv_wc_status_str(completion.status));
  std::exit(1);
}

/// rdma_cm picks the device from the address, and makes the QP and its CQs.
rdma_cm_id* create_endpoint(const char* host, int flags) {
  const rdma_addrinfo hints{.ai_flags = flags, .ai_port_space = RDMA_PS_TCP};
  rdma_addrinfo* address = nullptr;
  require(rdma_getaddrinfo(host, kPort, &hints, &address) == 0, host);
  ibv_qp_init_attr qp{
      .cap = {.max_send_wr = 2, .max_recv_wr = 1, .max_send_sge = 1, .max_recv_sge = 1}};
  rdma_cm_id* id = nullptr;
  require(rdma_create_ep(&id, address, nullptr, &qp) == 0, "rdma_create_ep");
  rdma_freeaddrinfo(address);
  return id;
}

void close_endpoint(rdma_cm_id* id, ibv_mr* region) {
  rdma_disconnect(id);
  rdma_dereg_mr(region);
  rdma_destroy_ep(id);
}

void serve(const char* host) {
  rdma_cm_id* const listener = create_endpoint(host, RAI_PASSIVE);
  require(rdma_listen(listener, 1) == 0, "rdma_listen");
  rdma_cm_id* id = nullptr;
  require(rdma_get_request(listener, &id) == 0, "rdma_get_request");

  Buffer buffer{};
  ibv_mr* const region = rdma_reg_write(id, buffer.data(), buffer.size());
  require(region != nullptr, "rdma_reg_write");
  require(rdma_post_recvv(id, nullptr, nullptr, 0) == 0, "rdma_post_recvv");
  const Target target{htobe64(uintptr_t(buffer.data())), htobe64(region->rkey)};
  rdma_conn_param parameters{.private_data = &target, .private_data_len = sizeof target};
  require(rdma_accept(id, &parameters) == 0, "rdma_accept");

  // A WRITE completes nothing here. The SEND behind it does, once the bytes are in place.
  ibv_wc completion{};
  require_success(rdma_get_recv_comp(id, &completion), completion);
  std::printf("%.*s\n", int(buffer.size()), buffer.data());
  close_endpoint(id, region);
  rdma_destroy_ep(listener);
}

void write_to(const char* host, std::string_view text) {
  rdma_cm_id* const id = create_endpoint(host, 0);
  Buffer buffer{};
  text.copy(buffer.data(), buffer.size());
  ibv_mr* const region = rdma_reg_msgs(id, buffer.data(), buffer.size());
  require(region != nullptr, "rdma_reg_msgs");
  require(rdma_connect(id, nullptr) == 0, "rdma_connect");
  const rdma_conn_param& accepted = id->event->param.conn;
  Target target{};
  std::memcpy(&target, accepted.private_data,
              std::min<size_t>(sizeof target, accepted.private_data_len));

  require(rdma_post_write(id, nullptr, buffer.data(), buffer.size(), region, 0,
                          be64toh(target.address), uint32_t(be64toh(target.key))) == 0,
          "rdma_post_write");
  require(rdma_post_sendv(id, nullptr, nullptr, 0, IBV_SEND_SIGNALED) == 0, "rdma_post_sendv");
  ibv_wc completion{};
  require_success(rdma_get_send_comp(id, &completion), completion);
  close_endpoint(id, region);
}

}  // namespace

int main(int argc, char** argv) {
  if (argc == 2) {
    serve(argv[1]);
  } else if (argc == 3 && std::strlen(argv[2]) <= sizeof(Buffer)) {
    write_to(argv[1], argv[2]);
  } else {
    std::fputs("usage: hello ADDRESS         wait there for a text\n", stderr);
    std::fputs("       hello ADDRESS TEXT    write up to 256 bytes to it\n", stderr);
    return 2;
  }
}
