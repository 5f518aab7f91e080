#include "stack/link/memif/options.hpp"

#include <sys/un.h>
#include <unistd.h>

#include <filesystem>

#include "stack/base/error.hpp"
#include "stack/base/text.hpp"
#include "stack/link/memif/protocol.hpp"

namespace softrnic::link::memif {
namespace {

uint32_t number_in(const std::string& key, const std::string& value, uint32_t least,
                   uint32_t most) {
  if (const auto number = parse_number(value, least, most)) return *number;
  refuse(EINVAL, "{} is '{}'; it must be from {} to {}", key, value, least, most);
}

bool is_yes(const std::string& key, const std::string& value) {
  const std::string word = to_lower(value);
  if (word != "yes" && word != "no") refuse(EINVAL, "{} is '{}'; give yes or no", key, value);
  return word == "yes";
}

void check_socket(const Options& options) {
  if (options.socket.empty()) refuse(EINVAL, "memif needs socket=PATH, the same at both ends");
  if (options.socket.size() >= sizeof(sockaddr_un::sun_path)) {
    refuse(ENAMETOOLONG, "the socket path {} is longer than {} bytes", options.socket,
           sizeof(sockaddr_un::sun_path) - 1);
  }
  const std::string directory = std::filesystem::path(options.socket).parent_path();
  if (!options.is_abstract && access(directory.c_str(), R_OK | W_OK) != 0) {
    const int code = errno;
    refuse(code, "the socket's directory {} must be readable and writable: {}", directory,
           describe_errno(code));
  }
}

}  // namespace

Options Options::parse(const std::map<std::string, std::string>& arguments, uint32_t frame_size) {
  Options options;
  for (const auto& [key, value] : arguments) {
    if (key == "role") {
      if (value != "server" && value != "client") {
        refuse(EINVAL, "role is '{}'; give role=server at one end and role=client at the other",
               value);
      }
      options.is_server = value == "server";
    } else if (key == "socket") {
      options.socket = value;
    } else if (key == "socket-abstract") {
      options.is_abstract = is_yes(key, value);
    } else if (key == "owner-uid") {
      options.owner = number_in(key, value, 0, UINT32_MAX - 1);
    } else if (key == "owner-gid") {
      options.group = number_in(key, value, 0, UINT32_MAX - 1);
    } else if (key == "id") {
      options.id = number_in(key, value, 0, UINT32_MAX);
    } else if (key == "secret") {
      options.secret = value.substr(0, kSecretSize - 1);  // DPDK keeps no more.
    } else if (key == "bsize") {
      options.buffer_size = number_in(key, value, frame_size, UINT16_MAX);
    } else if (key == "rsize") {
      options.ring_order = uint8_t(number_in(key, value, 1, kMostRingOrder));
    } else if (key == "zero-copy") {
      is_yes(key, value);  // No frame is copied either way.
    } else if (key != "mac") {
      refuse(EINVAL, "memif has no argument '{}'", key);
    }
  }
  check_socket(options);
  return options;
}

}  // namespace softrnic::link::memif
