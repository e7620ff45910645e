#include "lib/Cache/Cache.h"

#include "lib/Cache/Key.h"
#include "lib/Cache/Transcript.h"
#include "lib/Support/Text.h"

#include <algorithm>

namespace dropforge::cache {
namespace {

/// The cache cannot know what a caller's own passes do. An ONNX model may have a second file, and
/// writing one takes no longer than a hit would.
bool isCacheable(const CompileOptions &options, const Hooks &hooks) {
  return !hooks.addPasses && !hooks.addDialects && options.emit != Emit::Onnx;
}

/// Says why a folder cannot be used. Nobody needs to hear that about the default one.
std::string describeFailure(const Settings &settings, const std::exception &error) {
  if (!settings.isNamed)
    return "";
  return "cannot use the cache " + text::printable(settings.folder.native()) + ": " + error.what();
}

} // namespace

/// One call of `fetchOrCompile`.
class Cache::Lookup {
public:
  Lookup(const Cache &cache, const std::string &name, const CompileOptions &options,
         const Hooks &hooks)
      : cache(cache), name(name), options(options), hooks(hooks), problem(cache.problem) {}

  Outcome run(const std::function<void(KeyBuilder &)> &addModel, const CompileFunction &compile) {
    auto findKey = [&] {
      KeyBuilder builder(options, cache.libraryFolder);
      addModel(builder);
      // Without that hook, a transcript cannot say how its options were spelled.
      return builder.add(hooks.spellOption ? "spelled" : "plain", {}).finish();
    };
    bool usesCache = cache.isOn() && isCacheable(options, hooks);
    if (usesCache && hooks.onStage)
      hooks.onStage("cache");
    std::optional<Key> key = usesCache ? findKey() : std::nullopt;
    std::optional<Outcome> hit;
    if (key)
      tolerateFailure([&] { hit = fetchOrClaim(key->digest); });
    if (hit)
      return replay(std::move(*hit));

    Transcript transcript = {{}, name, options.weights, {}};
    Compiled compiled = compile(listenTo(transcript));
    transcript.result = compiled.result;
    // The key must describe what was compiled, although any file may have changed meanwhile.
    if (key && claim && compiled.result.succeeded() && !compiled.path.empty() &&
        std::ranges::includes(key->externalFiles, compiled.result.externalFiles) &&
        findKey() == key)
      tolerateFailure([&] { put(key->digest, transcript, compiled.path); });
    claim.reset();
    warnOfProblem(compiled.result);
    return {std::move(compiled.result), std::nullopt};
  }

private:
  std::optional<Outcome> fetch(const Digest &key) const {
    std::optional<Entry> entry = cache.store->find(key);
    auto transcript = entry ? Transcript::decode(entry->getRecord()) : std::nullopt;
    auto result = transcript ? transcript->reword(name, options, hooks) : std::nullopt;
    if (!result)
      return std::nullopt;
    return Outcome{std::move(*result), std::move(entry)};
  }

  /// After a miss this holds the claim, unless the cache is no help.
  std::optional<Outcome> fetchOrClaim(const Digest &key) {
    // One more wait covers a holder that is killed. Waiting for ever would make all callers take
    // turns at a model that fails, or does not fit.
    constexpr int mostWaits = 2, mostAttempts = 16;
    for (int attempts = 0, waits = 0; attempts < mostAttempts; ++attempts) {
      if (std::optional<Outcome> hit = fetch(key))
        return hit;
      if (claim = cache.store->tryClaim(key); claim)
        return fetch(key); // The last holder may have finished since the first look.
      if (waits == mostWaits)
        break;
      waits += cache.store->awaitClaim(key);
    }
    return std::nullopt;
  }

  Outcome replay(Outcome hit) const {
    hit.result.fromCache = true;
    if (hooks.onMessage)
      std::ranges::for_each(hit.result.messages, std::cref(hooks.onMessage));
    return hit;
  }

  /// The caller's hooks, but with each spelling noted in `transcript`.
  Hooks listenTo(Transcript &transcript) const {
    Hooks listening = hooks;
    if (hooks.spellOption)
      listening.spellOption = [&](const OptionSetting &setting) {
        transcript.spellings.push_back({setting, hooks.spellOption(setting)});
        return transcript.spellings.back().text;
      };
    return listening;
  }

  void put(const Digest &key, const Transcript &transcript, const std::string &path) const {
    Descriptor payload = Descriptor::open(AT_FDCWD, path, O_RDONLY);
    if (!payload)
      throwErrno();
    cache.store->put(*claim, key, transcript.encode(), payload);
  }

  void tolerateFailure(const std::function<void()> &action) {
    try {
      action();
    } catch (const std::runtime_error &error) {
      problem = describeFailure(*cache.settings, error);
    }
  }

  void warnOfProblem(CompileResult &result) const {
    if (problem.empty() || !result.succeeded())
      return;
    result.warnings.push_back(problem);
    result.messages.push_back({Message::Warning, problem, "", DiagnosticCode::FileError});
    if (hooks.onMessage)
      hooks.onMessage(result.messages.back());
  }

  const Cache &cache;
  const std::string &name;
  const CompileOptions &options;
  const Hooks &hooks;
  std::unique_ptr<Claim> claim;
  std::string problem;
};

Cache::Cache(const std::optional<CacheOptions> &options, std::filesystem::path libraryFolder)
    : libraryFolder(std::move(libraryFolder)) {
  try {
    if (settings = options ? Settings::find(*options) : std::nullopt; settings)
      store.emplace(*settings);
  } catch (const std::runtime_error &error) {
    problem = settings ? describeFailure(*settings, error)
                       : std::string("cannot use the cache: ") + error.what();
  }
}

Outcome Cache::fetchOrCompile(const Source &source, const CompileOptions &options,
                              const Hooks &hooks, const CompileFunction &compile) const {
  return Lookup(*this, source.path, options, hooks)
      .run([&](KeyBuilder &key) { key.add(source); }, compile);
}

Outcome Cache::fetchOrCompile(const Digest &model, const std::string &name,
                              const CompileOptions &options, const Hooks &hooks,
                              const CompileFunction &compile) const {
  return Lookup(*this, name, options, hooks)
      .run([&](KeyBuilder &key) { key.add("model", model); }, compile);
}

std::optional<std::string> Cache::findRecord(const Digest &subject,
                                             const CompileOptions &options) const {
  if (!store)
    return std::nullopt;
  std::optional<Key> key = KeyBuilder(options, libraryFolder).add("record", subject).finish();
  std::optional<Entry> entry = key ? store->find(key->digest) : std::nullopt;
  return entry ? std::optional(entry->getRecord()) : std::nullopt;
}

void Cache::storeRecord(const Digest &subject, const CompileOptions &options,
                        std::string_view record) const {
  if (!store)
    return;
  std::optional<Key> key = KeyBuilder(options, libraryFolder).add("record", subject).finish();
  try {
    if (std::unique_ptr<Claim> claim = key ? store->tryClaim(key->digest) : nullptr)
      store->put(*claim, key->digest, record, Descriptor());
  } catch (const std::runtime_error &) { // NOLINT(bugprone-empty-catch): it is derived again.
  }
}

static Digest getAttachmentKey(const Digest &contents) {
  return Hasher().add("attachment").add(contents).finish();
}

std::optional<Entry> Cache::findAttachment(const Digest &contents) const {
  return store ? store->find(getAttachmentKey(contents)) : std::nullopt;
}

std::optional<Entry> Cache::storeAttachment(const Digest &contents, const Descriptor &file) const {
  constexpr uint64_t largestShare = 3;
  if (!store || Entry::measure("", file) > settings->maxBytes / largestShare)
    return std::nullopt;
  Digest key = getAttachmentKey(contents);
  try {
    if (std::unique_ptr<Claim> claim = store->tryClaim(key))
      store->put(*claim, key, "", file);
  } catch (const std::runtime_error &) {
    return std::nullopt;
  }
  return store->find(key);
}

} // namespace dropforge::cache
