#include "verbs-provider/observe/trace.hpp"

#include <sys/prctl.h>

#include <mutex>
#include <nlohmann/json.hpp>
#include <unordered_map>

#include "stack/base/linux.hpp"
#include "stack/base/uninterrupted.hpp"
#include "stack/capture/frame_sink.hpp"
#include "stack/capture/record_file.hpp"
#include "stack/rdma/qp_attributes.hpp"
#include "stack/rdma/queue_pair.hpp"
#include "verbs-provider/observe/names.hpp"

namespace softrnic::observe {
namespace {

using link::wall_time;
using link::WallTime;

/// What a thread has begun. It has no destructor, since exit handlers call verbs too.
struct TracedThread {
  const Observer* introduced_to;
  pid_t id;
  unsigned depth;
  WallTime start;
  /// The verb's arguments, each with a comma behind it.
  std::array<char, 128> details;
  size_t details_size;
};

constinit thread_local TracedThread traced_thread{};

template <typename... Args>
void add_details(fmt::format_string<Args...> format, Args&&... args) {
  TracedThread& thread = traced_thread;
  const std::span room = std::span(thread.details).subspan(thread.details_size);
  const auto added =
      fmt::format_to_n(room.data(), room.size(), format, std::forward<Args>(args)...);
  if (thread.depth != 0 && added.size <= room.size()) thread.details_size += added.size;
}

std::string json_string(const char* text) {
  return nlohmann::json(text).dump(-1, ' ', false, nlohmann::json::error_handler_t::replace);
}

bool names_remote_memory(ibv_wr_opcode opcode) {
  return name_of(opcode).starts_with("RDMA_") || name_of(opcode).starts_with("ATOMIC_");
}

class Trace final : public Observer {
 public:
  explicit Trace(std::string path) : path_(std::move(path)) {}

  void before_verb() override {
    if (traced_thread.depth++ != 0) return;
    traced_thread.start = wall_time();
    traced_thread.details_size = 0;
  }

  void after_verb(const char* verb, int error) override {
    // The verb that has started the trace had no beginning.
    if (traced_thread.depth == 0 || --traced_thread.depth != 0) return;
    // Hooks of the C library are guarded as verbs are.
    const std::string_view name = verb;
    if (!name.starts_with("ibv_") && !name.starts_with("rdma_")) return;
    write([&] {
      begin_span("verb", name, wall_time());
      put(R"({}"errno":{})",
          std::string_view(traced_thread.details.data(), traced_thread.details_size), error);
      end_event();
    });
  }

  void on_destroyed(const void* object, bool is_abandoned) override {
    const std::lock_guard lock(mutex_);
    if (const auto found = numbers_.extract(object); found && !is_abandoned) {
      add_details(R"("{}":{},)", found.mapped().first, found.mapped().second);
    }
  }

  void on_region(const ibv_mr& region, const rdma::Grant& grant) override {
    identify(&region, "lkey", region.lkey);
    add_details(R"("address":"{:#x}","length":{},"access":{},)", grant.address, grant.length,
                grant.rights);
  }
  void on_cq(const ibv_cq& cq, int /*entries_asked_for*/) override {
    identify(&cq, "cq", cq.handle);
    add_details(R"("cqe":{},)", cq.cqe);
  }
  void on_srq(const ibv_srq& srq, uint32_t depth, const ibv_cq* /*xrc_cq*/) override {
    identify(&srq, "srq", srq.handle);
    add_details(R"("max_wr":{},)", depth);
  }
  void on_qp(const ibv_qp& qp, const rdma::QueuePair& /*pair*/) override {
    identify(&qp, "qp", qp.qp_num);
    add_details(R"("type":"{}",)", rdma::type_name(qp.qp_type));
  }

  void on_modified(const rdma::QueuePair& pair, ibv_qp_state previous,
                   const rdma::Port& port) override {
    add_details(R"("qp":{},"state":"{}",)", pair.number(), rdma::state_name(pair.state()));
    if (pair.state() != IBV_QPS_RTS || previous != IBV_QPS_RTR) return;
    const ibv_qp_attr& attributes = pair.attributes();
    write([&] {
      begin_connection(pair);
      put(R"("psn":{})", attributes.sq_psn);
      if (pair.setup().type != IBV_QPT_UD) {
        const ibv_global_route& route = attributes.ah_attr.grh;
        put(R"(,"mtu":{},"peer_qp":{},"address":"{}","peer_address":"{}")",
            rdma::mtu_bytes(attributes.path_mtu), attributes.dest_qp_num,
            port.gid(route.sgid_index).value_or(net::IpAddress()).to_string(),
            net::IpAddress(route.dgid.raw).to_string());
      }
      end_event();
    });
  }

  // A QP that has a path has had its event when the program moved it to RTS.
  void on_established(const rdma::QueuePair& pair, const rdma::Route& route) override {
    if (pair.attributes().ah_attr.is_global != 0 || pair.setup().type != IBV_QPT_RC) return;
    write([&] {
      begin_connection(pair);
      put(R"("address":"{}","port":{},"peer_address":"{}","peer_port":{})",
          route.local.address.to_string(), route.local.port, route.remote.address.to_string(),
          route.remote.port);
      end_event();
    });
  }

  void before_post(const Post& /*post*/) override { traced_thread.start = wall_time(); }

  void after_post(const Post& post, size_t taken, int error) override {
    const WallTime end = wall_time();
    write([&] {
      for (size_t index = 0; index < post.requests.size(); ++index) {
        begin_span("post", post.verb, end);
        put_request(post, post.requests[index]);
        put(R"("errno":{})", index < taken ? 0 : error);
        end_event();
      }
    });
  }

  void on_polled(const ibv_cq& /*cq*/, std::span<const ibv_wc> completions) override {
    if (completions.empty()) return;
    const WallTime now = wall_time();
    write([&] {
      for (const ibv_wc& completion : completions) {
        begin_instant("completion", "completion", now);
        put(R"("qp":{},"queue":"{}","wr_id":"{:#x}","opcode":"{}","length":{},"status":"{}")",
            completion.qp_num, is_receive(completion) ? "receive" : "send", completion.wr_id,
            name_of(completion.opcode), completion.byte_len, name_of(completion.status));
        end_event();
      }
    });
  }

  // A child of `vfork` shares this object. A signal handler may have interrupted its lock's holder.
  void on_exit(int& status, bool /*is_orderly*/) override {
    if (getpid() != process_) return;
    const std::unique_lock lock(mutex_, std::chrono::system_clock::now() + 500ms);
    if (!lock || !file_ || has_ended_) return;
    put(R"({{"ph":"M","name":"process_labels","pid":{},"args":{{"labels":"status {}"}}}})"
        "\n]\n",
        process_, status);
    flush();
    has_ended_ = true;
  }

 private:
  template <typename... Args>
  void put(fmt::format_string<Args...> format, Args&&... args) {
    fmt::format_to(fmt::appender(text_), format, std::forward<Args>(args)...);
  }

  void identify(const void* object, const char* field, uint32_t number) {
    const std::lock_guard lock(mutex_);
    numbers_[object] = {field, number};
    add_details(R"("{}":{},)", field, number);
  }

  template <typename PutEvents>
  void write(PutEvents put_events) {
    const Uninterrupted uninterrupted;
    const std::lock_guard lock(mutex_);
    if (has_ended_) return;
    text_.clear();
    if (!file_) open();
    if (std::exchange(traced_thread.introduced_to, this) != this) introduce_thread();
    put_events();
    flush();
  }

  void open() {
    has_ended_ = true;  // In case it cannot be opened.
    file_.emplace(path_, std::vector<uint8_t>{'[', '\n'}, 0, "events");
    has_ended_ = false;
    put_name("process_name", process_, program_invocation_short_name);
  }

  void flush() {
    batch_.bytes.assign(text_.begin(), text_.end());
    text_.clear();
    if (file_) file_->write(batch_);
  }

  void introduce_thread() {
    std::array<char, 17> name{};
    prctl(PR_GET_NAME, name.data(), 0, 0, 0);
    put_name("thread_name", traced_thread.id = thread_id(), name.data());
  }

  void put_name(const char* of_what, pid_t thread, const char* name) {
    put(R"({{"ph":"M","name":"{}","pid":{},"tid":{},"args":{{"name":{})", of_what, process_, thread,
        json_string(name));
    end_event();
  }

  void put_time(std::string_view field, WallTime time) {
    put(R"("{}":{}.{:03},)", field, time / 1us, time % 1us / 1ns);
  }

  void begin_event(std::string_view category, std::string_view name, WallTime time) {
    put(R"("cat":"{}","name":"{}",)", category, name);
    put_time("ts", time);
    put(R"("pid":{},"tid":{},"args":{{)", process_, traced_thread.id);
  }

  void begin_span(std::string_view category, std::string_view name, WallTime end) {
    put(R"({{"ph":"X",)");
    put_time("dur", std::max(end - traced_thread.start, WallTime()));
    begin_event(category, name, traced_thread.start);
  }

  void begin_instant(std::string_view category, std::string_view name, WallTime time) {
    put(R"({{"ph":"i","s":"t",)");
    begin_event(category, name, time);
  }

  void begin_connection(const rdma::QueuePair& pair) {
    begin_instant("connection", "connected", wall_time());
    put(R"("qp":{},"type":"{}",)", pair.number(), rdma::type_name(pair.setup().type));
  }

  void end_event() { put("}}}},\n"); }

  void put_request(const Post& post, const Request& request) {
    put(R"("{}":{},"queue":"{}","wr_id":"{:#x}","opcode":"{}","length":{},)",
        post.qp != nullptr ? "qp" : "srq", post.qp != nullptr ? post.qp->qp_num : post.srq->handle,
        post.is_send ? "send" : "receive", request.id,
        post.is_send ? name_of(request.opcode) : "RECV", request.length);
    if (!post.is_send) return;
    put(R"("signalled":{},"inline":{},)", request.has(IBV_SEND_SIGNALED),
        request.has(IBV_SEND_INLINE));
    if (!names_remote_memory(request.opcode)) return;
    put(R"("remote_address":"{:#x}","rkey":"{:#x}",)", request.remote_address, request.rkey);
  }

  const std::string path_;
  const pid_t process_ = getpid();
  std::timed_mutex mutex_;
  std::optional<link::RecordFile> file_;
  bool has_ended_ = false;
  fmt::memory_buffer text_;
  link::RecordFile::Batch batch_;
  /// The field and the number by which events name an object.
  std::unordered_map<const void*, std::pair<const char*, uint32_t>> numbers_;
};

}  // namespace

std::unique_ptr<Observer> make_trace(std::string path) {
  return std::make_unique<Trace>(std::move(path));
}

}  // namespace softrnic::observe
