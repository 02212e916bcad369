-- A wrk script. Arguments: the path of the request body, then the substrings that each response must contain.
local threads = {}

function setup(thread)
  table.insert(threads, thread)
end

function init(args)
  wrk.method, wrk.body = "POST", io.open(args[1], "rb"):read("*a")
  expected, mismatch_count, last_mismatch = { unpack(args, 2) }, 0, ""
end

function response(status, _, body)
  for _, text in ipairs(expected) do
    if status ~= 200 or not body:find(text, 1, true) then
      mismatch_count, last_mismatch = mismatch_count + 1, status .. " " .. body:sub(1, 500)
      return
    end
  end
end

function done(summary, latency)
  local errors = summary.errors
  local failed = threads[1]:get("mismatch_count") + errors.connect + errors.read + errors.write + errors.timeout
  io.stderr:write(threads[1]:get("last_mismatch"))
  print(summary.requests, failed, latency:percentile(50), latency:percentile(99), latency.max)
end
