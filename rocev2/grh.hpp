// The 40 bytes before each datagram that a UD QP receives, which hold its IP header.
#pragma once

#include <array>
#include <optional>

#include "stack/net/datagram.hpp"

namespace softrnic::roce {

using Grh = std::array<uint8_t, 40>;

/// The packet types that mlx5 reports in `ibv_wc.sl`, and that UCX relies on.
inline constexpr uint8_t kRoceV2OverIpv6 = 1;
inline constexpr uint8_t kRoceV2OverIpv4 = 2;

/// An IPv4 header takes the last 20 bytes.
Grh make_grh(const net::Datagram& datagram);

/// The addresses, traffic class and flow label. Nothing if it holds no IP header.
std::optional<net::Flow> parse_grh(const Grh& grh);

}  // namespace softrnic::roce
