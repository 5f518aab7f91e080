#include "tools/softrnic/port.hpp"

#include <fmt/format.h>

#include <utility>
// Boost 1.74's Asio uses std::exchange without including <utility>.
#include <boost/asio/io_context.hpp>
#include <boost/asio/local/stream_protocol.hpp>
#include <boost/asio/signal_set.hpp>
#include <boost/asio/steady_timer.hpp>

#include "stack/base/text.hpp"
#include "stack/base/unix_socket.hpp"
#include "stack/progress/worker.hpp"
#include "tools/softrnic/launch.hpp"
#include "verbs-provider/config/ports.hpp"
#include "verbs-provider/nic/wire.hpp"
#include "verbs-provider/shared_port/enquiries.hpp"
#include "verbs-provider/shared_port/relay.hpp"

namespace softrnic::cli {
namespace {

class AccessList {
 public:
  explicit AccessList(const PortArguments& arguments) {
    for (const std::string& user : arguments.users)
      users_.insert(broker::find_user(boost::trim_copy(user)));
    for (const std::string& group : arguments.groups)
      groups_.insert(broker::find_group(boost::trim_copy(group)));
  }

  bool admits(int socket) const {
    const ucred peer = peer_credentials(socket);
    if (users_.contains(peer.uid) || groups_.contains(peer.gid)) return true;
    std::vector<gid_t> others(groups_.empty() ? 0 : NGROUPS_MAX);
    auto size = socklen_t(others.size() * sizeof(gid_t));
    if (getsockopt(socket, SOL_SOCKET, SO_PEERGROUPS, others.data(), &size) != 0) return false;
    others.resize(size / sizeof(gid_t));
    return std::ranges::any_of(others, [this](gid_t group) { return groups_.contains(group); });
  }

 private:
  std::set<uid_t> users_{0, geteuid()};
  std::set<gid_t> groups_;
};

/// The control channel runs on the main thread, and the packets on the worker's.
class PortOwner {
 public:
  PortOwner(const provider::Settings& settings, Descriptor listener, AccessList access)
      : access_(std::move(access)),
        listener_(context_, Local(),
                  checked(fcntl(listener.get(), F_DUPFD_CLOEXEC, 0), "copy a socket")),
        wire_(settings, library_directory(), counters_),
        relay_(std::make_from_tuple<broker::Relay>(
            std::tuple_cat(wire_.open_frames(), std::tie(counters_)))) {
    const std::lock_guard lock(worker_.mutex());
    worker_.start(relay_, {settings.poll_core(0)});
  }

  void run() {
    signals_.async_wait([this](Failure /*error*/, int /*signal*/) { context_.stop(); });
    accept();
    context_.run();
    worker_.stop();
    const std::lock_guard lock(worker_.mutex());
    wire_.finish();
  }

  broker::Snapshot snapshot() {
    broker::Snapshot taken{broker::summarize_process("any", "dpdk")};
    broker::set_text(taken.summary.devices.front(), provider::kDpdkInterface);
    const std::lock_guard lock(worker_.mutex());
    taken.summary.counters = counters_;
    return taken;
  }

 private:
  using Local = boost::asio::local::stream_protocol;
  using Failure = boost::system::error_code;

  /// A client that only wanted the description hangs up. One that lingers is hung up on.
  static constexpr Duration kHelloTimeout = 5s;
  static constexpr size_t kMostClientsPerUser = 512;
  static constexpr Duration kAcceptPause = 100ms;

  struct Client {
    Local::socket socket;
    boost::asio::steady_timer hello_timer;
    ucred peer;
    broker::Request request;
    broker::Relay::Member* member = nullptr;
  };

  void accept() {
    listener_.async_accept([this](Failure error, Local::socket socket) {
      if (!error) greet(std::move(socket));
      pause_.expires_after(error ? kAcceptPause : Duration());
      pause_.async_wait([this](Failure /*error*/) { accept(); });
    });
  }

  void greet(Local::socket socket) {
    const int fd = socket.native_handle();
    const ucred peer = peer_credentials(fd);
    fcntl(fd, F_SETFL, O_NONBLOCK);
    if (!access_.admits(fd)) {
      log(LogLevel::kWarn, "turned away process {} of user {}; see --allow-user", peer.pid,
          peer.uid);
      return reply(fd, broker::PortDescription());
    }
    if (clients_[peer.uid] == kMostClientsPerUser) return;
    ++clients_[peer.uid];
    const auto client = std::make_shared<Client>(
        Client{std::move(socket), boost::asio::steady_timer(context_, kHelloTimeout), peer});
    client->hello_timer.async_wait([client](Failure cancelled) {
      if (!cancelled && client->member == nullptr) client->socket.close(cancelled);
    });
    std::unique_lock lock(worker_.mutex());
    const broker::PortDescription description = relay_.describe();
    lock.unlock();
    reply(fd, description);
    serve(client);
  }

  /// A member waits for each answer, so its socket has room. A member that does not is dropped.
  template <typename Message>
  static void reply(int socket, const Message& message) {
    if (!send_with_descriptors(socket, bytes_of(message), {})) shutdown(socket, SHUT_RDWR);
  }

  void serve(const std::shared_ptr<Client>& client) {
    const std::function<void(Failure)> on_request = [this, client](Failure error) {
      broker::Request& request = client->request;
      std::vector<Descriptor> passed;
      const int socket = client->socket.native_handle();
      errno = 0;
      const bool is_whole =
          !error &&
          receive_with_descriptors(socket, {reinterpret_cast<uint8_t*>(&request), sizeof request},
                                   passed) == sizeof request;
      if (!is_whole && !error && errno == EAGAIN) return serve(client);
      passed.resize(1);
      const std::lock_guard lock(worker_.mutex());
      if (!is_whole || (client->member == nullptr && !welcome(*client)))
        return remove_client(*client);
      if (request.verb != broker::Verb::kHello) {
        broker::Answer answer = relay_.serve(*client->member, request, passed.front());
        answer.ticket = request.ticket;
        if (request.ticket != 0) reply(socket, answer);
      }
      serve(client);
    };
    client->socket.async_wait(Local::socket::wait_read, on_request);
  }

  bool welcome(Client& client) try {
    if (client.request.verb != broker::Verb::kHello) return false;
    Descriptor rings;
    client.member = &relay_.admit(rings);
    log(LogLevel::kInfo, "process {} has slot {}", client.peer.pid, client.member->cm.slot);
    return broker::send_welcome(client.socket.native_handle(), {.port = client.member->cm.slot},
                                rings);
  } catch (const Error& error) {
    reply(client.socket.native_handle(), broker::Answer::of(error));
    return false;
  }

  void remove_client(Client& client) {
    --clients_[client.peer.uid];
    client.hello_timer.cancel();
    if (client.member == nullptr) return;
    log(LogLevel::kInfo, "process {} has left slot {}", client.peer.pid, client.member->cm.slot);
    relay_.on_death(*client.member, Clock::now());
  }

  AccessList access_;
  std::map<uid_t, size_t> clients_;
  boost::asio::io_context context_;
  boost::asio::signal_set signals_{context_, SIGINT, SIGTERM};
  Local::acceptor listener_;
  boost::asio::steady_timer pause_{context_};
  Counters counters_;
  provider::Wire wire_;
  broker::Relay relay_;
  progress::Worker worker_;
};

}  // namespace

void run_port(const PortArguments& arguments) {
  // `softrnic env --port` may have set it, for the programs that will attach.
  unsetenv("SOFTRNIC_PORT");
  // Neither is ever destroyed, since EAL's threads run until the exit.
  static const auto& settings = *new auto(provider::Settings::from_environment());
  set_log_level(settings.log_level);
  if (!settings.dpdk) refuse(EINVAL, "port needs --dpdk PORT and --addr CIDR");
  const auto name = broker::PortName::parse(arguments.name);
  AccessList access(arguments);
  raise_descriptor_limit();
  static auto& owner = *new PortOwner(settings, broker::listen_as_owner(name), std::move(access));
  const auto stats_thread = broker::serve_enquiries(nullptr, [] { return owner.snapshot(); });
  fmt::print("port {0} is ready; attach with `softrnic run --port {0} -- PROGRAM`\n", name.name);
  std::fflush(stdout);
  owner.run();
  if (name.is_file()) unlink(name.name.c_str());
  if (settings.stats_file.empty()) return;
  broker::write_stats(broker::open_stats_file(provider::expand_process_id(settings.stats_file)),
                      owner.snapshot());
}

}  // namespace softrnic::cli
