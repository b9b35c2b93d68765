--- What a proposal would write, given the user's verdicts and their own changes to it.
local buffers = require("hermesd.buffers")
local hunks = require("hermesd.hunks")
local state = require("hermesd.state")
local talk = require("hermesd.conversation")

local M = {}

local SAVE_MS = 300
local timer = assert(vim.uv.new_timer())
---@type fun()? Stores the changes that wait for the timer.
local unsaved

---@param request hermesd.Request
---@return table meta Its PermissionMeta.
local function meta(request)
  return vim.tbl_get(request.params, "_meta", "hermesd") or {}
end

---@param request hermesd.Request
---@return hermesd.Hunk[]
function M.hunks(request)
  return meta(request).hunks or {}
end

---@param request hermesd.Request
---@return hermesd.File[]
function M.files(request)
  if not request.files then
    local paths, by_path, bases = {}, {}, {}
    for _, part in ipairs(vim.tbl_get(request.params, "toolCall", "content") or {}) do
      bases[part.path or ""] = part.oldText
    end
    for _, hunk in ipairs(M.hunks(request)) do
      paths[#paths + 1] = not by_path[hunk.path] and hunk.path or nil
      by_path[hunk.path] = vim.list_extend(by_path[hunk.path] or {}, { hunk })
    end
    request.files = vim.tbl_map(function(path)
      return hunks.file(path, by_path[path], bases[path] or "")
    end, paths)
  end
  return request.files
end

---@param request hermesd.Request
---@param file hermesd.File
---@return boolean
function M.is_editable(request, file)
  return file.base ~= nil and vim.list_contains(meta(request).editable or {}, file.path)
end

---@param request hermesd.Request
---@return fun(hunk: hermesd.Hunk): boolean
function M.undecided(request)
  return function(hunk)
    return request.verdicts[hunk.id] == nil
  end
end

--- The file as it would land now.
---@param request hermesd.Request
---@param file hermesd.File
---@return hermesd.Side
function M.side(request, file)
  local side = hunks.side(file, request.verdicts)
  return request.edits[file.path] and (hunks.follow(side, request.edits[file.path], true)) or side
end

local function flush()
  local save = unsaved
  unsaved = nil
  if save then
    save()
  end
end

--- The daemon keeps verdicts, but not the user's text. That is stored with the text that it was made from.
---@param request hermesd.Request
local function save_soon(request)
  function unsaved()
    local files = {}
    for _, file in ipairs(M.files(request)) do
      local lines = request.edits[file.path]
      files[file.path] = lines and { from = hunks.side(file, request.verdicts).lines, lines = lines }
    end
    local record = { request.params.toolCall.toolCallId, vim.json.encode(files) }
    state.write("edits " .. request.params.sessionId, next(files) and record or nil)
  end
  timer:start(SAVE_MS, 0, vim.schedule_wrap(flush))
end

--- Takes the user's own version of a file.
---@param request hermesd.Request
---@param file hermesd.File
---@param lines? string[] Without them, the file is as proposed again.
function M.edit(request, file, lines)
  local same = vim.deep_equal(lines, hunks.side(file, request.verdicts).lines)
  request.edits[file.path] = not same and lines or nil
  save_soon(request)
end

--- Records verdicts, and takes each rejected hunk out of the user's version too.
---@param request hermesd.Request
---@param chosen hermesd.Hunk[]
---@param accept boolean
---@return boolean done False, with nothing changed, if it is not clear which of the user's lines are the hunk's.
function M.decide(request, chosen, accept)
  local verdicts, edits = vim.deepcopy(request.verdicts), {}
  for _, hunk in ipairs(chosen) do
    verdicts[hunk.id] = accept
  end
  for _, file in ipairs(M.files(request)) do
    local lines = request.edits[file.path]
    if lines then
      local side, blurred = hunks.follow(hunks.side(file, request.verdicts), lines, true)
      for index = #file.hunks, 1, -1 do
        local hunk, first, size = file.hunks[index], unpack(side.spans[index])
        if (verdicts[hunk.id] == false) ~= (request.verdicts[hunk.id] == false) then
          if blurred[index] then
            return false
          end
          local above = vim.list_slice(lines, 1, first - 1)
          vim.list_extend(above, buffers.lines(accept and hunk.newText or hunk.oldText))
          lines = vim.list_extend(above, lines, first + size)
        end
      end
      edits[file] = lines
    end
  end
  request.verdicts = verdicts
  for file, lines in pairs(edits) do
    M.edit(request, file, lines)
  end
  return true
end

---@param request hermesd.Request
---@return table<string, string>? texts By path, the user's own versions.
function M.edited_files(request)
  local texts = {}
  for _, file in ipairs(M.files(request)) do
    if request.edits[file.path] then
      local text = hunks.text(request.edits[file.path])
      texts[file.path] = hunks.side(file, request.verdicts).open_end and text:sub(1, -2) or text
    end
  end
  return next(texts) and texts or nil
end

--- Brings back what the user had decided and changed when this request was last asked.
---@param request hermesd.Request
function M.restore(request)
  local draft, params = meta(request).draft or {}, request.params
  request.verdicts, request.reasons, request.edits, request.feedback = {}, {}, {}, draft.feedback
  for id, decision in pairs(draft.hunks or {}) do
    request.verdicts[id], request.reasons[id] = decision.accepted, decision.reason
  end
  flush()
  local call, record = unpack(state.read("edits " .. params.sessionId))
  local ok, saved = pcall(vim.json.decode, record)
  if not (ok and params.toolCall and params.toolCall.toolCallId == call) then
    return state.write("edits " .. params.sessionId)
  end
  for _, file in ipairs(M.files(request)) do
    local own = saved[file.path]
    if own and M.is_editable(request, file) and vim.deep_equal(own.from, hunks.side(file, request.verdicts).lines) then
      request.edits[file.path], saved[file.path] = own.lines, nil
    end
  end
  for path, own in pairs(saved) do
    local text = "The proposal for %s is no longer the same, so it lacks these changes of yours:\n%s"
    local diff = buffers.diff(hunks.text(own.from), hunks.text(own.lines), {})
    talk.add({ kind = "notice", severity = "warning", text = text:format(vim.fn.fnamemodify(path, ":~:."), diff) })
  end
end

--- Drops the stored text of a request that has been answered.
---@param request hermesd.Request
function M.forget(request)
  unsaved = nil
  state.write("edits " .. request.params.sessionId)
end

vim.api.nvim_create_autocmd("VimLeavePre", { group = "hermesd", callback = flush })

return M
