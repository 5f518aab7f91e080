// Carries out one client's requests.
#pragma once

#include "tools/probe/serve/cm_ids.hpp"

namespace softrnic::probe {

class Session {
 public:
  /// `local` is the serving end's side of the control channel.
  Session(std::string device_name, net::SocketName local)
      : device_name_(std::move(device_name)), local_(local) {}

  Answer serve(const Request& request);

 private:
  void execute(const Request& request, Answer& answer);
  DeviceInfo greet(const Request& hello);
  Region reset();
  Resources& resources();
  CmIds& cm();

  std::string device_name_;
  net::SocketName local_;
  Device device_;
  std::unique_ptr<Resources> resources_;
  std::unique_ptr<CmIds> cm_;
};

}  // namespace softrnic::probe
