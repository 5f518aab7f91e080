#include "verbs-provider/cm/commands.hpp"

#include <cstring>

#include "stack/link/sockets/routes.hpp"
#include "verbs-provider/cm/service.hpp"
#include "verbs-provider/config/ports.hpp"
#include "verbs-provider/device/device_table.hpp"

namespace softrnic::cm {
namespace {

using enum rdma::CmEventType;
using State = Id::State;

// Later libraries have these commands, which the kernel's headers of Debian 12 lack.
constexpr uint32_t kResolveIbService = RDMA_USER_CM_CMD_JOIN_MCAST + 1;
constexpr uint32_t kWriteCmEvent = kResolveIbService + 1;

struct WriteCmEvent {
  /// The second carries the result of `rdma_resolve_addrinfo`.
  static constexpr uint32_t kUserEvent = 18;
  static constexpr uint32_t kInternalEvent = 19;

  uint32_t id;
  uint32_t reserved;
  uint32_t event;
  uint32_t status;
  uint64_t argument;
};

/// An older library's command is shorter, and the rest counts as zeros.
template <typename Command>
Command read_command(Bytes body) {
  Command command{};
  std::memcpy(&command, body.data(), std::min(sizeof command, body.size()));
  return command;
}

/// A command that changes something asks first, so that a failure leaves no trace.
void expect_room(uint64_t address) {
  if (address == 0) refuse(EFAULT, "the command has no room for its response");
}

template <typename Response>
void respond(uint64_t address, size_t room, const Response& response) {
  expect_room(address);
  std::memcpy(reinterpret_cast<void*>(address), &response, std::min(room, sizeof response));
}

net::SocketName wildcard(bool v4) { return {v4 ? net::IpAddress::any_v4() : net::IpAddress()}; }

/// One command, with rdma_cm's lock and the RNIC's.
class Call {
 public:
  Call(int descriptor, rdma_ucm_cmd_hdr header, Bytes body)
      : service_(Service::instance()),
        serialized_(service_.serialize()),
        lock_(service_.nic().enter()),
        channel_(service_.find_channel(descriptor)),
        header_(header),
        body_(body) {}

  /// Runs a command that we handle whatever device its ID is on.
  template <typename Command>
  void run(void (Call::*handler)(const Command&)) {
    (this->*handler)(read_command<Command>(body_));
    service_.nic().shards().flush();
  }

  /// Runs a command that goes to the kernel if its ID is on a real RNIC.
  template <typename Command>
  void run_or_forward(void (Call::*handler)(const Command&)) {
    const auto command = read_command<Command>(body_);
    const Id& id = service_.find_id(command.id);
    if (!id.kernel_id) return run(handler);
    service_.kernel()->forward(id, header_, command);
  }

  void create_id(const rdma_ucm_create_id& command) {
    expect_room(command.response);
    const bool datagram = command.ps == RDMA_PS_UDP || command.ps == RDMA_PS_IPOIB;
    if (!datagram && command.ps != RDMA_PS_TCP && command.ps != RDMA_PS_IB) {
      refuse(EINVAL, "{:#x} is not a port space", command.ps);
    }
    const ibv_qp_type type = command.ps == RDMA_PS_IB ? ibv_qp_type(command.qp_type)
                             : datagram               ? IBV_QPT_UD
                                                      : IBV_QPT_RC;
    Id& id = service_.create_id(channel_, {command.ps, type});
    id.uid = command.uid;
    respond(command.response, header_.out, rdma_ucm_create_id_resp{id.handle});
  }

  void destroy_id(const rdma_ucm_destroy_id& command) {
    Id& id = service_.find_id(command.id);
    expect_room(command.response);
    // What has been posted leaves before the connection ends.
    service_.nic().shards().flush();
    await_late_reader(id);
    respond(command.response, header_.out, rdma_ucm_destroy_id_resp{id.events_reported});
    service_.destroy_id(id);
  }

  void migrate_id(const rdma_ucm_migrate_id& command) {
    expect_room(command.response);
    Id& id = service_.find_id(command.id);
    service_.move_id(id, channel_);
    respond(command.response, header_.out, rdma_ucm_migrate_resp{id.events_reported});
  }

  void set_option(const rdma_ucm_set_option& command) {
    Id& id = service_.find_id(command.id);
    if (id.kernel_id) service_.kernel()->forward(id, header_, command);
    if (command.level != RDMA_OPTION_ID || command.optname > RDMA_OPTION_ID_ACK_TIMEOUT) {
      if (id.kernel_id) return;
      decline(ENOSYS, "option {} of level {} is not supported", command.optname, command.level);
    }
    const bool narrow =
        command.optname == RDMA_OPTION_ID_TOS || command.optname == RDMA_OPTION_ID_ACK_TIMEOUT;
    if (command.optval == 0 || command.optlen != (narrow ? sizeof(uint8_t) : sizeof(int))) {
      refuse(EINVAL, "optval must point to {}", narrow ? "a uint8_t" : "an int");
    }
    id.set_option(command.optname, narrow ? *reinterpret_cast<const uint8_t*>(command.optval)
                                          : *reinterpret_cast<const int*>(command.optval));
  }

  void write_event_of_program(const WriteCmEvent& command) {
    if (command.event != WriteCmEvent::kUserEvent &&
        command.event != WriteCmEvent::kInternalEvent) {
      refuse(EINVAL, "the event must be RDMA_CM_EVENT_USER");
    }
    Id& id = service_.find_id(command.id);
    rdma_ucm_event_resp response{id.uid, id.handle, command.event, command.status};
    std::memcpy(&response.param, &command.argument, sizeof command.argument);
    id.push(response);
  }

  // Addresses.

  void bind(const rdma_ucm_bind_ip& command) {
    const auto name = read_name(command.addr);
    if (!name) refuse(EAFNOSUPPORT, "the address has no family");
    const bool any = name->address.is_unspecified();
    auto port = any ? std::nullopt : find_port(*name);
    Id& id = service_.find_id(command.id);
    expect(id, State::kIdle, "is bound already");
    id.ipv6 = command.addr.sin6_family == AF_INET6;
    KernelCm* const kernel = service_.kernel();
    if (kernel != nullptr && (any || kernel->owns(*name))) {
      kernel->attach(id);
      kernel->forward(id, header_, command);
      id.route.local = kernel->local_name(id);
      id.state = State::kBound;
      return;
    }
    // In Linux a loopback address needs and selects no device. libfabric binds one to list them
    // all.
    const bool loopback = name->address.is_loopback();
    if (!any && !loopback && !port) {
      // Binding port 0 is how libfabric and UCX ask whether an address has a device.
      if (name->port == 0) decline(EADDRNOTAVAIL, "no device has {}", name->address.to_string());
      refuse(EADDRNOTAVAIL, "no device has {}", name->address.to_string());
    }
    bind_on_link(id, *name);
    if (loopback && service_.nic().settings().netdevs.size() != 1) return;
    id.port = std::move(port);
  }

  void listen(const rdma_ucm_listen& command) {
    if (service_.find_id(command.id).state == State::kIdle) bind_to_any(command.id);
    Id& id = service_.find_id(command.id);
    if (id.state != State::kListening) expect(id, State::kBound, "has resolved an address");
    if (!id.kernel_id) return id.listen(command.backlog);
    service_.kernel()->listen(id, header_, command);
    // Our devices join the real ones on a wildcard, unless a real one has taken the IP port.
    try {
      if (id.route.local.address.is_unspecified()) {
        if (id.state == State::kBound) bind_on_link(id, id.route.local);
        id.listen(command.backlog);
      }
    } catch (const Error& error) {
      id.drop_connector();
      log(LogLevel::kInfo, "only the real RNICs listen: {}", error.what());
    }
    id.state = State::kListening;
  }

  void resolve_address(const rdma_ucm_resolve_ip& command) {
    auto remote = read_name(command.dst_addr);
    if (!remote) refuse(EINVAL, "dst_addr has no family");
    const bool v4 = remote->address.is_v4();
    if (remote->address.is_unspecified()) remote->address = net::IpAddress::loopback(v4);
    const Id& before = service_.find_id(command.id);
    if (before.state != State::kIdle) expect(before, State::kBound, "listens or has resolved");
    net::SocketName local = before.state == State::kBound
                                ? before.route.local
                                : read_name(command.src_addr).value_or(wildcard(v4));
    const bool chosen = !local.address.is_unspecified();
    if (chosen && local.address.is_v4() != v4) {
      refuse(EINVAL, "{} and {} are of different IP versions", local.address.to_string(),
             remote->address.to_string());
    }
    if (remote->interface == 0) remote->interface = local.interface;

    try {
      const net::SocketName source = find_source(*remote, chosen ? &local : nullptr);
      local = {source.address, local.port, source.interface};
    } catch (const Error& error) {
      return fail_to_resolve(command.id, *remote, error);
    }
    auto port = find_port(local);
    Id& id = service_.find_id(command.id);
    KernelCm* const kernel = service_.kernel();
    if (kernel != nullptr && kernel->owns(local)) {
      kernel->attach(id);
      return kernel->forward(id, header_, command);
    }
    if (!port) {
      const std::string reason = fmt::format("no device has {}", local.address.to_string());
      if (chosen) throw Error(EADDRNOTAVAIL, reason);
      return fail_to_resolve(command.id, *remote, Error(ENODEV, reason));
    }
    if (id.kernel_id) {
      kernel->detach(id);
      id.state = State::kIdle;
    }
    if (id.state == State::kIdle) bind_on_link(id, local);
    id.route.local = {local.address, id.route.local.port, local.interface};
    id.route.remote = *remote;
    id.ipv6 = command.dst_addr.sin6_family == AF_INET6;
    id.port = std::move(port);
    id.state = State::kResolved;
    id.on_event({kAddressResolved});
  }

  void resolve_route(const rdma_ucm_resolve_route& command) {
    Id& id = service_.find_id(command.id);
    expect(id, State::kResolved, "has not just resolved an address");
    id.state = State::kRouted;
    id.on_event({kRouteResolved});
  }

  void query_route(const rdma_ucm_query& command) {
    const Id& id = with_port(command.id);
    rdma_ucm_query_route_resp response{};
    response.ibdev_index = UINT32_MAX;
    if (id.state != State::kIdle) response.src_addr = write_name(id.route.local, id.ipv6);
    if (id.state >= State::kResolved) response.dst_addr = write_name(id.route.remote, id.ipv6);
    if (id.port) {
      const bool routed = id.state >= State::kRouted;
      response.node_guid = htobe64(id.port->guid());
      response.port_num = rdma::kPortNumber;
      response.num_paths = routed && id.port->capabilities.path_records ? 1 : 0;
      response.ib_route[0] = write_path(id.route, *id.port, routed);
    }
    respond(command.response, header_.out, response);
  }

  // Connections.

  void connect(const rdma_ucm_connect& command) {
    Id& id = service_.find_id(command.id);
    expect(id, State::kRouted, "has not just resolved a route");
    id.connect(port_of(id), read_parameters(command.conn_param));
  }

  void accept(const rdma_ucm_accept& command) {
    Id& id = with_port(command.id);
    if (command.conn_param.valid == 0) return id.connector().confirm();
    id.uid = command.uid;
    id.accept(port_of(id), read_parameters(command.conn_param));
  }

  void reject(const rdma_ucm_reject& command) {
    constexpr uint8_t kConsumerReject = 28;
    service_.find_id(command.id)
        .connector()
        .reject({command.private_data, command.private_data_len},
                command.reason != 0 ? command.reason : kConsumerReject);
  }

  void disconnect(const rdma_ucm_disconnect& command) { service_.find_id(command.id).disconnect(); }

  void notify(const rdma_ucm_notify& command) {
    if (command.event != IBV_EVENT_COMM_EST) refuse(EINVAL, "the event must be IBV_EVENT_COMM_EST");
    service_.find_id(command.id).connector().assume_established();
  }

  void init_qp_attr(const rdma_ucm_init_qp_attr& command) {
    const Id& id = with_port(command.id);
    if (command.qp_state > IBV_QPS_ERR) refuse(EINVAL, "qp_state is {}", command.qp_state);
    ibv_qp_attr attributes{.qp_state = ibv_qp_state(command.qp_state)};
    const int mask = id.connector().qp_attributes(port_of(id), attributes);
    if (id.route.ack_timeout) attributes.timeout = *id.route.ack_timeout;
    respond(command.response, header_.out, write_qp_attributes(attributes, mask));
  }

  // Multicast. The library attaches the QP, which is what makes the host a member.

  void join_multicast(const rdma_ucm_join_ip_mcast& command) {
    expect_room(command.response);
    Id& id = service_.find_id(command.id);
    const auto add = [&](const MulticastJoin& join) {
      const uint32_t handle = service_.multicast_joins.add(join);
      respond(command.response, header_.out, rdma_ucm_create_id_resp{handle});
      return handle;
    };
    if (id.kernel_id) {
      add({&id, service_.kernel()->join(id, command)});
      return;
    }
    const rdma::Port& port = port_of(id);
    if (!port.capabilities.unreliable_services)
      decline(EOPNOTSUPP, "the transport has no multicast");
    if (id.service.qp_type != IBV_QPT_UD) refuse(EINVAL, "the ID is not for datagrams");
    if (id.state != State::kBound) expect(id, State::kResolved, "must be just bound or resolved");
    const auto group = read_name(command.addr);
    if (!group || !group->address.is_multicast()) refuse(EINVAL, "addr is no multicast group");
    if (group->address.is_v4() != id.route.local.address.is_v4()) {
      refuse(EINVAL, "{} and {} are of different IP versions", id.route.local.address.to_string(),
             group->address.to_string());
    }
    rdma_ucm_event_resp joined = write_event(
        {kMulticastJoin, 0, {.qp_number = roce::kMulticastQp, .qkey = rdma::kDefaultQkey}},
        IBV_QPT_UD);
    joined.uid = command.uid;
    joined.id = add({&id});
    joined.param.ud.ah_attr =
        write_address(rdma::Route{id.route.local, *group, id.route.traffic_class}.address(port));
    id.push(joined);
  }

  void leave_multicast(const rdma_ucm_destroy_id& command) {
    expect_room(command.response);
    const MulticastJoin left = service_.multicast_joins.remove(command.id);
    if (left.kernel_handle) service_.kernel()->leave(*left.kernel_handle);
    respond(command.response, header_.out, rdma_ucm_destroy_id_resp{left.events_reported});
  }

 private:
  static void expect(const Id& id, State state, const char* what) {
    if (id.state != state) refuse(EINVAL, "the ID {}", what);
  }

  static const rdma::Port& port_of(const Id& id) {
    if (!id.port) refuse(EINVAL, "the ID is not on a device");
    return *id.port;
  }

  /// Gives a thread that has seen the channel readable the time to take its event.
  void await_late_reader(const Id& id) {
    const Time limit = Clock::now() + program_allowances().late_reader;
    while (id.has_queued_events() && Clock::now() < limit) {
      const progress::Unlocked unlocked(lock_.mutex());
      std::this_thread::sleep_for(100us);
    }
  }

  /// The table may have to ask the kernel, so traffic goes on meanwhile.
  std::optional<rdma::Port> find_port(const net::SocketName& name) {
    const progress::Unlocked unlocked(lock_.mutex());
    return provider::DeviceTable::instance().port_with(name);
  }

  void bind_on_link(Id& id, net::SocketName name) {
    {
      const progress::Unlocked unlocked(lock_.mutex());
      service_.nic().open_link();
    }
    id.bind(name);
  }

  /// A request's ID is made where the table cannot be asked.
  Id& with_port(uint32_t handle) {
    Id& id = service_.find_id(handle);
    if (!id.port && id.state == State::kConnected) id.port = find_port(id.route.local);
    return id;
  }

  void bind_to_any(uint32_t handle) {
    const rdma_ucm_cmd_hdr own_header =
        std::exchange(header_, {RDMA_USER_CM_CMD_BIND_IP, sizeof(rdma_ucm_bind_ip), 0});
    bind({0, write_name(wildcard(true), false), handle});
    header_ = own_header;
  }

  /// A `chosen` source must have a route too.
  net::SocketName find_source(const net::SocketName& remote, const net::SocketName* chosen) const {
    const provider::Settings& settings = service_.nic().settings();
    if (chosen != nullptr && (settings.has_own_ip() || remote.address.is_multicast()))
      return *chosen;
    const net::SocketName routed =
        settings.has_own_ip()
            ? net::SocketName{provider::dpdk_source(settings, service_.nic().mac(), remote.address)}
            : link::source_for(remote);
    return chosen != nullptr ? *chosen : routed;
  }

  void fail_to_resolve(uint32_t handle, const net::SocketName& remote, const Error& error) {
    log(LogLevel::kWarn, "rdma_resolve_addr: {}: {}", remote.address.to_string(), error.what());
    service_.find_id(handle).on_event({kAddressError, -error.code()});
  }

  Service& service_;
  std::unique_lock<std::mutex> serialized_;
  std::unique_lock<provider::Shards> lock_;
  std::shared_ptr<Channel> channel_;
  rdma_ucm_cmd_hdr header_;
  Bytes body_;
};

int get_event(int descriptor, size_t room, const rdma_ucm_get_event& command) {
  constexpr const char* kVerb = "rdma_get_cm_event";
  // `channel` is off the stack, where a cancelled thread may destroy nothing: see hook.hpp.
  thread_local std::shared_ptr<Channel> channel;
  const int error = provider::guarded(kVerb, [&] {
    Service& service = Service::instance();
    const auto lock = service.nic().enter();
    channel = service.find_channel(descriptor);
    channel->on_reader_waiting();
    if (channel->empty())
      service.nic().shards().tell((1U << service.nic().shards().all().size()) - 1,
                                  &progress::Worker::on_asleep);
  });
  if (error != 0) return -1;
  const int result =
      channel->wait(kVerb, Service::existing()->nic(), true, [&](const Event& event) {
        respond(command.response, room, event.response);
        Service::existing()->on_delivered(event);
        channel->on_reader_served();
      });
  const int saved_errno = errno;
  channel.reset();
  errno = saved_errno;
  return result;
}

}  // namespace

int run_command(int channel, Bytes command) {
  const auto header = read_command<rdma_ucm_cmd_hdr>(command);
  const auto refused = [](int code) { return errno = code, -1; };
  if (command.size() < sizeof header + header.in) return refused(EINVAL);
  const Bytes body = command.subspan(sizeof header, header.in);
  const auto call = [&](const char* verb, auto how) {
    return provider::guarded(verb, [&] { how(Call(channel, header, body)); }) == 0 ? 0 : -1;
  };
  const auto ours = [&](const char* verb, auto handler) {
    return call(verb, [handler](Call&& made) { made.run(handler); });
  };
  const auto either = [&](const char* verb, auto handler) {
    return call(verb, [handler](Call&& made) { made.run_or_forward(handler); });
  };
  switch (header.cmd) {
    case RDMA_USER_CM_CMD_GET_EVENT:
      return get_event(channel, header.out, read_command<rdma_ucm_get_event>(body));
    case RDMA_USER_CM_CMD_CREATE_ID:
      return ours("rdma_create_id", &Call::create_id);
    case RDMA_USER_CM_CMD_DESTROY_ID:
      return ours("rdma_destroy_id", &Call::destroy_id);
    case RDMA_USER_CM_CMD_MIGRATE_ID:
      return ours("rdma_migrate_id", &Call::migrate_id);
    case RDMA_USER_CM_CMD_SET_OPTION:
      return ours("rdma_set_option", &Call::set_option);
    case RDMA_USER_CM_CMD_BIND_IP:
      return ours("rdma_bind_addr", &Call::bind);
    case RDMA_USER_CM_CMD_LISTEN:
      return ours("rdma_listen", &Call::listen);
    case RDMA_USER_CM_CMD_RESOLVE_IP:
      return ours("rdma_resolve_addr", &Call::resolve_address);
    case RDMA_USER_CM_CMD_RESOLVE_ROUTE:
      return either("rdma_resolve_route", &Call::resolve_route);
    case RDMA_USER_CM_CMD_QUERY_ROUTE:
      return either("rdma_cm", &Call::query_route);
    case RDMA_USER_CM_CMD_CONNECT:
      return either("rdma_connect", &Call::connect);
    case RDMA_USER_CM_CMD_ACCEPT:
      return either("rdma_accept", &Call::accept);
    case RDMA_USER_CM_CMD_REJECT:
      return either("rdma_reject", &Call::reject);
    case RDMA_USER_CM_CMD_DISCONNECT:
      return either("rdma_disconnect", &Call::disconnect);
    case RDMA_USER_CM_CMD_NOTIFY:
      return either("rdma_notify", &Call::notify);
    case RDMA_USER_CM_CMD_INIT_QP_ATTR:
      return either("rdma_init_qp_attr", &Call::init_qp_attr);
    case RDMA_USER_CM_CMD_JOIN_IP_MCAST:
      return ours("rdma_join_multicast", &Call::join_multicast);
    case RDMA_USER_CM_CMD_LEAVE_MCAST:
      return ours("rdma_leave_multicast", &Call::leave_multicast);
    case kWriteCmEvent:
      return ours("rdma_write_cm_event", &Call::write_event_of_program);
    // Only InfiniBand has a subnet administrator to ask.
    case kResolveIbService:
      return refused(EOPNOTSUPP);
    // The library probes for AF_IB with this. Refused, it keeps to the commands above.
    case RDMA_USER_CM_CMD_BIND:
      return refused(EAFNOSUPPORT);
    default:
      return refused(ENOSYS);
  }
}

}  // namespace softrnic::cm
