// softrnic-broker: keeps a port group open and hands it to each process that joins. A member
// starts it, and it leaves after the last one. No data passes through it.

#include <unistd.h>

#include <boost/asio/io_context.hpp>
#include <boost/asio/local/stream_protocol.hpp>
#include <boost/asio/posix/stream_descriptor.hpp>
#include <cstdio>
#include <list>

#include "verbs-provider/broker/control_socket.hpp"

namespace softrnic::broker {
namespace {

namespace asio = boost::asio;
using Local = asio::local::stream_protocol;
using boost::system::error_code;

class Broker {
 public:
  void run() {
    accept();
    discard_unclaimed();
    context_.run();
  }

 private:
  void accept() {
    listener_.async_accept([this](error_code error, Local::socket socket) {
      const int fd = socket.native_handle();
      if (!error && peer_is_same_user(fd) && send_group(fd)) {
        watch(members_.insert(members_.end(), std::move(socket)));
      }
      leave_if_alone();
      accept();
    });
  }

  // A member says nothing, so its socket becomes readable only when it ends.
  void watch(std::list<Local::socket>::iterator member) {
    member->async_wait(Local::socket::wait_read, [this, member](error_code /*error*/) {
      members_.erase(member);
      leave_if_alone();
    });
  }

  void leave_if_alone() {
    if (members_.empty()) context_.stop();
  }

  void discard_unclaimed() {
    own_slot_.async_wait(asio::posix::descriptor::wait_read, [this](error_code /*error*/) {
      recv(kFirstSlotFd, nullptr, 0, MSG_DONTWAIT);
      discard_unclaimed();
    });
  }

  asio::io_context context_;
  Local::acceptor listener_{context_, Local(), kListenerFd};
  asio::posix::stream_descriptor own_slot_{context_, kFirstSlotFd};
  std::list<Local::socket> members_;
};

bool was_started_by_a_member() {
  int listening = 0;
  socklen_t size = sizeof listening;
  return getsockopt(kListenerFd, SOL_SOCKET, SO_ACCEPTCONN, &listening, &size) == 0 &&
         listening != 0;
}

}  // namespace
}  // namespace softrnic::broker

int main() try {
  if (!softrnic::broker::was_started_by_a_member()) {
    std::fputs("softrnic-broker: programs start this by themselves; see `softrnic --help`\n",
               stderr);
    return 2;
  }
  sigset_t none;
  sigemptyset(&none);
  pthread_sigmask(SIG_SETMASK, &none, nullptr);
  if (daemon(0, 0) != 0) return 1;
  softrnic::broker::Broker().run();
  return 0;
} catch (const std::exception&) {
  return 1;  // It has no terminal by now. Its members start another.
}
