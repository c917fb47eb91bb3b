// Reads the events of a serialized XSpace. Plugins write these too, so nothing in it is trusted.

#pragma once

#include <cstdint>
#include <cstring>
#include <map>
#include <string>
#include <string_view>
#include <vector>

namespace xspace {

// A protobuf field. It has a number or bytes, by its wire type.
struct Field {
    uint64_t tag = 0, number = 0;
    std::string_view bytes;
};

// The fields of a message, up to the first damage.
inline std::vector<Field> Fields(std::string_view rest) {
    auto varint = [&rest](uint64_t &value) {
        for (int shift = 0; shift < 64 && !rest.empty(); shift += 7) {
            const auto byte = static_cast<uint8_t>(rest.front());
            rest.remove_prefix(1);
            value |= uint64_t{byte & 0x7fu} << shift;
            if (byte < 0x80) return true;
        }
        return false;
    };
    std::vector<Field> fields;
    for (uint64_t key = 0; varint(key); key = 0) {
        Field field{key >> 3, 0, {}};
        const uint64_t type = key & 7;
        uint64_t size = type == 1 ? 8 : type == 5 ? 4 : 0;
        const bool read = type == 0 ? varint(field.number) : type == 2 ? varint(size) : size != 0;
        if (!read || size > rest.size()) break;
        field.bytes = rest.substr(0, size);
        rest.remove_prefix(size);
        fields.push_back(field);
    }
    return fields;
}

// The value of a field that is not repeated.
inline Field Last(const std::vector<Field> &fields, uint64_t tag) {
    for (size_t index = fields.size(); index-- > 0;) {
        if (fields[index].tag == tag) return fields[index];
    }
    return {};
}

struct Event {
    std::string_view plane, line, name;
    int64_t line_id, begin_ns, end_ns;
    std::map<std::string_view, std::string> stats;
};

using Names = std::map<uint64_t, std::string_view>;

// The names in one of a plane's maps of metadata.
inline Names NamesIn(const std::vector<Field> &plane, uint64_t tag) {
    Names names;
    for (const Field &field : plane) {
        if (field.tag != tag) continue;
        const auto entry = Fields(field.bytes);
        names[Last(entry, 1).number] = Last(Fields(Last(entry, 2).bytes), 2).bytes;
    }
    return names;
}

inline std::string ValueOf(const std::vector<Field> &stat, Names &stat_names) {
    for (const Field &value : stat) {
        if (double real; value.tag == 2 && value.bytes.size() == sizeof real) {
            std::memcpy(&real, value.bytes.data(), sizeof real);
            return std::to_string(real);
        }
        if (value.tag == 3) return std::to_string(value.number);
        if (value.tag == 4) return std::to_string(static_cast<int64_t>(value.number));
        if (value.tag == 5) return std::string(value.bytes);
        if (value.tag == 7) return std::string(stat_names[value.number]);
    }
    return {};
}

// Calls `visit` with each event, in the message's order.
template <class Visit> void Read(std::string_view space, Visit visit) {
    for (const Field &in_space : Fields(space)) {
        if (in_space.tag != 1) continue;
        const auto plane = Fields(in_space.bytes);
        const std::string_view plane_name = Last(plane, 2).bytes;
        Names event_names = NamesIn(plane, 4), stat_names = NamesIn(plane, 5);
        for (const Field &in_plane : plane) {
            if (in_plane.tag != 3) continue;
            const auto line = Fields(in_plane.bytes);
            const Field id = Last(line, 1), name = Last(line, 2), start = Last(line, 3);
            for (const Field &in_line : line) {
                if (in_line.tag != 4) continue;
                const auto fields = Fields(in_line.bytes);
                auto nanos = [&](uint64_t tag) { return static_cast<int64_t>(Last(fields, tag).number) / 1000; };
                const uint64_t begin = start.number + nanos(2), end = begin + nanos(3);
                Event event{plane_name, name.bytes, event_names[Last(fields, 1).number],
                            int64_t(id.number), int64_t(begin), int64_t(end), {}};
                for (const Field &in_event : fields) {
                    if (in_event.tag != 4) continue;
                    const auto stat = Fields(in_event.bytes);
                    event.stats[stat_names[Last(stat, 1).number]] = ValueOf(stat, stat_names);
                }
                visit(event);
            }
        }
    }
}

} // namespace xspace
