// The loops in which the analyses take launches, allocations and frees. Python takes the rest.

#pragma once

#include <array>
#include <unordered_map>

#include "objects.h"

namespace {
namespace analyses {

using py::Ref;

Ref next_of(PyObject* iterator) {
  PyObject* event = PyIter_Next(iterator);
  return event || PyErr_Occurred() ? Ref::own(event) : Ref();
}

// `container[key] += amount`
void add_to(PyObject* container, PyObject* key, const Ref& amount) {
  Ref sum = Ref::own(PyNumber_Add(Ref::own(PyObject_GetItem(container, key)), amount));
  Ref::check(PyObject_SetItem(container, key, sum));
}

// `set(map(type, events))`
Ref kinds_in(py::Arguments call) {
  std::vector<PyTypeObject*> seen;
  Ref kinds = Ref::own(PySet_New(nullptr));
  for (PyObject* event : Ref(call[0]).items()) {
    if (std::ranges::find(seen, Py_TYPE(event)) != seen.end()) continue;
    Ref::check(PySet_Add(kinds, reinterpret_cast<PyObject*>(seen.emplace_back(Py_TYPE(event)))));
  }
  return kinds;
}

// Changes to one `DeviceMemory`, kept as plain numbers until Python needs to see them.
class MemoryChanges {
 public:
  explicit MemoryChanges(Ref devices) : devices_(std::move(devices)) {}

  void select(const Ref& event) {
    if (device && event.get<"device">() == index_) return;
    commit();
    index_ = event.get<"device">();
    device = Ref::own(PyObject_GetItem(devices_, index_));
    allocated = device.number<"allocated">();
    peak = device.number<"peak_allocated">();
    latest_at_peak = device.number<"latest_at_peak">();
  }

  void add(const Ref& site, int64_t nbytes) {
    if (by_site_.size() == kMaxSites) commit_sites();
    auto found = std::ranges::find(by_site_, +site, [](const auto& each) { return +each.first; });
    (found == by_site_.end() ? by_site_.emplace_back(site, 0) : *found).second += nbytes;
    allocated += nbytes;
  }

  void add_to_role(const Ref& role, int64_t nbytes) { by_role_.at(role.integer()) += nbytes; }

  Ref commit() {
    if (!device) return {};
    commit_sites();
    device.set<"allocated">(Ref::of(allocated));
    if (latest) device.set<"latest">(std::exchange(latest, {}));
    for (size_t role = 0; role < by_role_.size(); ++role) {
      int64_t nbytes = std::exchange(by_role_[role], 0);
      if (nbytes) add_to(device.get<"by_role">(), Ref::of(role), Ref::of(nbytes));
    }
    return std::exchange(device, {});
  }

  Ref device, latest;
  int64_t allocated, peak, latest_at_peak;

 private:
  static constexpr size_t kMaxSites = 16;

  void commit_sites() {
    Ref held = device.get<"since_peak">();
    for (const auto& [site, nbytes] : by_site_) add_to(held, site, Ref::of(nbytes));
    by_site_.clear();
  }

  Ref devices_, index_;
  std::vector<std::pair<Ref, int64_t>> by_site_;
  std::array<int64_t, 8> by_role_{};
};

// `MemoryAnalysis.consume`
Ref count_memory(py::Arguments call) {
  Ref analysis = call[0];
  MemoryChanges changes(analysis.get<"devices">());
  while (Ref event = next_of(call[1])) {
    if (event.is_instance_of(py::shared<"Launch">())) continue;
    bool is_new = event.is_instance_of(py::shared<"Allocate">());
    bool is_label = event.is_instance_of(py::shared<"Label">());
    if (!is_new && !is_label && !event.is_instance_of(py::shared<"Free">())) {
      changes.commit();
      analysis.call<"_take_rare">(event);
      continue;
    }
    changes.select(event);
    int64_t nbytes = event.number<"nbytes">();
    if (is_new) {
      changes.add(event.get<"site">(), nbytes);
      changes.latest = event.get<"storage">();
      if (changes.allocated <= changes.peak) continue;
      Ref site = Ref::own(PyObject_GetItem(analysis.get<"_sites">(), event.get<"site">()));
      changes.commit().call<"mark_peak">(site, event.get<"scope">());
    } else if (Ref role = event.get<"role">(); is_label) {
      changes.add_to_role(role, nbytes);
      if (event.number<"storage">() > changes.latest_at_peak) continue;
      add_to(changes.device.get<"by_role_at_peak">(), role, event.get<"nbytes">());
    } else {
      changes.add(event.get<"site">(), -nbytes);
      if (!role.is_none()) changes.add_to_role(role, -nbytes);
    }
  }
  changes.commit();
  return Py_None;
}

double real(PyObject* number) { return PyFloat_AsDouble(number); }
Ref boxed(double number) { return Ref::own(PyFloat_FromDouble(number)); }

// These are in no cycles, so the garbage collector need not look at them.
template <typename... Items>
Ref tuple(const Items&... items) {
  Ref made = Ref::own(PyTuple_New(sizeof...(items)));
  PyObject** next = made.items().data();
  ((*next++ = Py_NewRef(static_cast<PyObject*>(items))), ...);
  PyObject_GC_UnTrack(made);
  return made;
}

void extend(const Ref& list, std::initializer_list<PyObject*> items) {
  for (PyObject* item : items) Ref::check(PyList_Append(list, item));
}

Ref bytes_of(const std::vector<double>& numbers) {
  auto* bytes = reinterpret_cast<const char*>(numbers.data());
  return Ref::own(PyBytes_FromStringAndSize(bytes, numbers.size() * sizeof(double)));
}

// These two are in gpufake/analysis/history/rows.py.
Ref span_rows(py::Arguments call) {
  constexpr size_t kFields = 6;
  std::vector<double> numbers;
  size_t position = 0;
  for (PyObject* field : Ref(call[0]).items()) {
    if (position++ % kFields) numbers.push_back(PyLong_Check(field) ? PyLong_AsDouble(field) : real(field));
  }
  return bytes_of(numbers);
}

Ref change_rows(py::Arguments call) {
  std::vector<double> numbers;
  auto fields = Ref(call[0]).items();
  for (size_t at = 0; at < fields.size(); at += 3) {
    Ref event = fields[at];
    bool is_new = event.is_instance_of(py::shared<"Allocate">());
    if (is_new || event.is_instance_of(py::shared<"Free">())) {
      Ref role = is_new ? Ref(Py_None) : event.get<"role">();
      for (int64_t each : std::initializer_list<int64_t>{
               0, event.number<"device">(), (is_new ? 1 : -1) * event.number<"nbytes">(), 0,
               is_new ? event.number<"storage">() : 0, event.number<"site">(), role.is_none() ? -1 : role.integer()}) {
        numbers.push_back(each);
      }
    } else {
      Ref row = py::shared<"change_row">()(event);
      for (PyObject* each : row.items()) numbers.push_back(real(each));
    }
    numbers.push_back(std::max(real(fields[at + 1]), real(fields[at + 2])));
  }
  return bytes_of(numbers);
}

// `Ledger.call` and `Ledger.change`, for many rows at once.
class LedgerRows {
 public:
  explicit LedgerRows(Ref ledger)
      : ledger_(std::move(ledger)), change_count_(ledger_.number<"change_count">()) {}

  void call(std::initializer_list<double> fields) {
    calls_.insert(calls_.end(), fields);
    calls_.push_back(change_count_);
  }

  void change(const Ref& event, int64_t scope, int sign) {
    auto number = [](const Ref& value) { return double(value.integer()); };
    changes_.insert(changes_.end(), {double(scope), number(event.get<"site">()), number(event.get<"storage">()),
                                     number(event.get<"device">()), sign * number(event.get<"nbytes">())});
    ++change_count_;
  }

  void commit() {
    ledger_.get<"calls">().call<"frombytes">(bytes_of(calls_));
    ledger_.get<"changes">().call<"frombytes">(bytes_of(changes_));
  }

 private:
  Ref ledger_;
  int64_t change_count_;
  std::vector<double> calls_, changes_;
};

// `ClockAnalysis._follow`
Ref follow_stream(py::Arguments call) {
  Ref clock = call[0], event = call[1], leader = event.get<"stream">();
  Ref tables = clock.get<"_tables">(), course = clock.get<"_course">(), host = clock.get<"_host">();
  Ref stream = Ref::own(PyObject_GetItem(tables.get<"streams">(), leader)), index = stream.get<"device">();
  Ref device = Ref::own(PyObject_GetItem(clock.get<"_devices">(), index));
  Ref timings = device.get<"timings">(), queue = device.get<"queue">(), push = queue.get<"append">();
  Ref done = device.call<"ready">(stream), end = device.get<"busy_until">(), zero = Ref::of(0);
  Ref spans, changes, one = Ref::of(1);
  if (!course.is_none()) spans = course.get<"span_fields">(), changes = course.get<"change_fields">();
  double now = real(clock.get<"_now">()), idle = real(device.get<"idle_seconds">());
  double allocation = real(clock.get<"_host_times">().get<"allocation">());
  int64_t depth = queue.number<"maxlen">(), scope = clock.number<"_scope">();
  int64_t modules = py::shared<"MODULE_MASK">().integer(), phases = py::shared<"PHASE_MASK">().integer();
  Ref new_scope = clock.get<"_host_times">().get<"new_scope">();
  LedgerRows rows(clock.get<"ledger">());

  for (; event; event = next_of(call[2])) {
    if (!event.is_instance_of(py::shared<"Launch">())) {
      bool is_new = event.is_instance_of(py::shared<"Allocate">());
      bool is_free = event.is_instance_of(py::shared<"Free">());
      bool is_change = is_new || is_free || event.is_instance_of(py::shared<"Label">());
      if (!is_change || (changes && !event.get<"device">().compare(Py_EQ, index))) break;
      if (changes) extend(changes, {event, host.items()[1], end});
      now += is_new * allocation;
      if (is_new) rows.change(event, event.number<"scope">() & (modules | phases), 1);
      if (is_free) rows.change(event, 0, -1);
      continue;
    }
    // Python takes a new plan or line, so that Ctrl-C cannot land in the middle of this.
    Ref timing = timings.find(event.get<"plan">()), site = event.get<"site">();
    if (!timing || !event.get<"stream">().compare(Py_EQ, leader)) break;
    auto parts = timing.items();
    Ref counts = Ref(parts[2]).find(site);
    if (!counts) break;
    double seconds = real(parts[0]);
    PyList_SetItem(counts, 0, Ref::own(PyNumber_Add(counts.items()[0], one)).release());
    PyList_SetItem(counts, 1, boxed(real(counts.items()[1]) + seconds).release());
    if (real(end) > now && PyObject_Size(queue) == depth) {
      if (Ref oldest = Ref::own(PySequence_GetItem(queue, 0)); real(oldest.items()[1]) > now) {
        host = oldest;
        if (spans) extend(spans, {event, zero, clock.get<"_queue_is_full">(), site, boxed(now), host.items()[1]});
        now = real(host.items()[1]);
      }
    }
    int64_t previous = std::exchange(scope, event.number<"scope">());
    double entering = 0;
    if (scope & modules) entering = real(parts[5]) + (scope != previous) * real(new_scope.items()[scope & phases]);
    double called = std::exchange(now, now + real(parts[1]) + entering);
    host = tuple(host, boxed(now), Ref::of(~site.integer()));
    if (now >= real(end)) {
      idle += now - real(end);
      done = host, end = host.items()[1];
    }
    Ref start = std::exchange(end, boxed(real(end) + seconds));
    push(done = tuple(done, end, site, parts[3]));
    rows.call({double(scope & (modules | phases)), double(site.integer()), double(event.number<"plan">()),
               double(index.integer()), real(start), real(end), now, now - called});
    if (spans) {
      auto captions = Ref(parts[4]).items();
      extend(spans, {event, zero, captions[1], site, boxed(called), host.items()[1]});
      extend(spans, {event, leader, captions[0], site, start, end});
    }
  }
  clock.set<"_host">(host);
  clock.set<"_scope">(Ref::of(scope));
  clock.set<"_now">(boxed(now));
  device.set<"busy_until">(end);
  device.set<"idle_seconds">(boxed(idle));
  device.call<"extend">(stream, done);
  rows.commit();
  return event ? event : Ref(Py_None);
}

// `_add_up` of gpufake/analysis/clock/moments.py
Ref add_up_path(py::Arguments call) {
  Ref step = call[0], summaries = call[1], totals = call[2];
  std::unordered_map<int64_t, size_t> positions;
  std::vector<std::pair<int64_t, double>> lines;
  std::vector<PyObject*> summarised;
  PyObject *key, *value;
  for (Py_ssize_t at = 0; PyDict_Next(summaries, &at, &key, &value);) {
    summarised.push_back(static_cast<PyObject*>(PyLong_AsVoidPtr(key)));
  }
  while (step.items()[0] != Py_None && std::ranges::find(summarised, +step) == summarised.end()) {
    Ref cause = step.items()[0];
    int64_t line = Ref(step.items()[2]).integer();
    auto [place, is_new] = positions.try_emplace(line, lines.size());
    if (is_new) lines.emplace_back(line, 0.0);
    lines[place->second].second += real(step.items()[1]) - real(cause.items()[1]);
    step = cause;
  }
  for (auto [line, seconds] : lines) add_to(totals, Ref::of(line), boxed(seconds));
  return step;
}

// `Solo._follow`
Ref keep_launches(py::Arguments call) {
  Ref solo = call[0], verdicts = solo.get<"_verdicts">(), stream = solo.get<"_stream">();
  Ref allocations = verdicts.get<"allocations">(), freed = verdicts.get<"freed">();
  Ref launches = solo.get<"_launches">(), plans = solo.get<"plans">(), event;
  int64_t count = solo.number<"_count">();
  while ((event = next_of(call[1]))) {
    if (event.is_instance_of(py::shared<"Allocate">())) {
      Ref::check(PyDict_SetItem(allocations, event.get<"storage">(), event));
    } else if (event.is_instance_of(py::shared<"Free">())) {
      Ref::check(PyList_Append(freed, event.get<"storage">()));
    } else if (event.is_instance_of(py::shared<"Launch">())) {
      Ref plan = event.get<"plan">(), places = event.get<"places">();
      if (!event.get<"stream">().compare(Py_EQ, stream) || !plans.find(plan)) break;
      Ref key = Ref::own(PyTuple_New(1 + places.items().size() / 3));
      PyObject_GC_UnTrack(key);
      key.items()[0] = plan.release();
      for (size_t n = 1; n < key.items().size(); ++n) key.items()[n] = Py_NewRef(places.items()[3 * n - 1]);
      Ref::check(PyDict_SetItem(launches, key, tuple(Ref::of(++count), event)));
    } else if (!event.is_instance_of(py::shared<"Label">())) {
      break;
    }
  }
  solo.set<"_count">(Ref::of(count));
  return event ? event : Ref(Py_None);
}

}  // namespace analyses
}  // namespace
