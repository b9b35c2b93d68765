--- The ACP connection, and the one session that is open on it.
local buffers = require("hermesd.buffers")
local config = require("hermesd.config")
local lsp = require("hermesd.lsp")
local notify = require("hermesd.notify")
local proposal = require("hermesd.proposal")
local rpc = require("hermesd.rpc")
local state = require("hermesd.state")
local talk = require("hermesd.conversation")

local M = {}

local NO_MODEL, NOT_FOUND, INVALID, CANCELLED = -32000, -32002, -32602, -32800
local RETRY_MS, MAX_RETRIES = 1000, 3
local CAPABILITIES = {
  fs = { readTextFile = true, writeTextFile = true },
  elicitation = { form = vim.empty_dict() },
  session = { notices = vim.empty_dict() },
  _meta = { hermesd = vim.empty_dict() },
}

---@type hermesd.Rpc?
local link
---@type fun(opened: boolean)[]? Those who wait for the session, while it opens.
local waiting
local attached, wants_new, reconnecting, retries = false, false, false, 0
-- The daemon's word. `talk.running` is ahead of it while a prompt is on its way.
local turn_runs = false

---@type hermesd.Request? The last request, which is asked again if the daemon restarts under it.
local latest
---@type string[] Messages that were waiting to join the turn when the connection was lost.
local stranded = {}

--- Takes a message that has to be sent again.
---@type fun(text: string)
M.on_stranded = function() end

---@param err {code: integer?, message: string, data: any}
local function report(err)
  local text, brief = err.message, nil
  if err.code == NO_MODEL then
    text, brief = text .. "\n:Hermes setup runs it here.", "There is no model. Run :Hermes setup."
  elseif type(err.data) == "table" and vim.tbl_get(err.data, "hermesd", "setup") then
    brief = "The key was refused. Run :Hermes setup, then :Hermes /retry."
    text = text .. "\n:Hermes setup changes the key or the model. Then :Hermes /retry goes on."
  end
  if (talk.items[#talk.items] or {}).text ~= text then
    talk.add({ kind = "notice", severity = "error", text = text, brief = brief })
  end
end

--- Records this folder's last session, and the Neovim that has it open.
local function remember()
  state.write(talk.cwd, { talk.id, tostring(vim.uv.os_getpid()) })
end

---@return string? id Unless another Neovim still has that session open.
local function remembered()
  local lines = state.read(talk.cwd)
  local pid = tonumber(lines[2])
  return pid and vim.uv.kill(pid, 0) ~= 0 and lines[1] or nil
end

---@param request hermesd.Request
local function save_draft(request)
  local hunks, params = vim.empty_dict(), request.params
  for id, accepted in pairs(request.verdicts) do
    hunks[id] = { accepted = accepted, reason = request.reasons[id] }
  end
  local draft = { hunks = hunks, feedback = request.feedback }
  if link and vim.list_contains(talk.requests, request) then
    local own = { sessionId = params.sessionId, toolCallId = params.toolCall.toolCallId, draft = draft }
    link:request("_hermesd/draft", own, function(err)
      if err and err.code == INVALID then -- Otherwise it has just been answered, or will be asked again.
        report(err)
      end
    end)
  end
end

--- Takes a permission request or a question. One that is asked again unchanged goes on in the review that is open.
---@param message table
---@param respond fun(result: table)
local function take_request(message, respond)
  local params, request = message.params, latest
  local same = request and params.toolCall and vim.deep_equal(request.params.toolCall, params.toolCall)
  if not (request and same) or request.answered then
    request = { params = params } --[[@as table]]
  end
  latest, request.id, request.params, request.block = request, message.id, params, nil
  proposal.restore(request)
  function request.save_draft()
    save_draft(request)
  end
  function request.respond(result)
    if not vim.list_contains(talk.requests, request) then
      return notify("That request is not waiting now, so nothing was sent.")
    end
    talk.drop_request(request.id)
    request.answered = true
    proposal.forget(request)
    lsp.flush()
    respond(result)
  end
  buffers.load_for_undo(params.toolCall and params.toolCall.content or {})
  talk.add_request(request)
end

---@param message table
local function receive(message)
  local method, params, from = message.method, message.params or {}, link --[[@as hermesd.Rpc]]
  local function respond(result)
    from:send({ id = message.id, result = result })
  end
  local function refuse(code, reason, id)
    from:send({ id = id or message.id, error = { code = code, message = reason } })
  end

  if method == "session/update" then
    local update = params.update
    talk.apply(update)
    if attached and (update.status == "completed" or update.status == "failed") then
      buffers.reload()
    end
  elseif method == "_hermesd/turn" then
    turn_runs = params.running
    talk.set_running(turn_runs)
    buffers.reload()
  elseif method == "session/request_permission" or method == "elicitation/create" then
    take_request(message, respond)
  elseif method == "$/cancel_request" then
    if talk.drop_request(params.requestId) then
      refuse(CANCELLED, "Cancelled", params.requestId)
    end
  elseif method == "fs/read_text_file" then
    local buf = buffers.find(params.path)
    if not buf then
      return refuse(NOT_FOUND, "The file is not open") -- The daemon then reads the disk.
    end
    respond({ content = buffers.text(buf) })
  elseif method == "fs/write_text_file" then
    local ok, refusal = pcall(function()
      return buffers.replace(buffers.load(params.path), params.content)
    end)
    if not ok or refusal then
      return refuse(-32603, tostring(refusal))
    end
    lsp.flush()
    respond(vim.empty_dict())
  elseif message.id then
    refuse(-32601, "Neovim has no method " .. method)
  end
end

---@param opened boolean
local function release(opened)
  local callbacks = waiting or {}
  waiting, attached = nil, opened
  for _, callback in ipairs(callbacks) do
    callback(opened)
  end
end

local function disconnect()
  if link then
    link:close()
  end
  link, turn_runs, talk.online, talk.running, talk.requests = nil, false, false, false, {}
  release(false)
  talk.changed()
end

--- Gives back the stranded messages, but for those that the daemon logged as it stopped.
local function return_stranded()
  local logged = vim.iter(talk.items):rfind(function(item)
    return item.kind == "user"
  end)
  for _, text in ipairs(stranded) do
    if not (logged and logged.text:find(text, 1, true)) then
      M.on_stranded(text)
    end
  end
  stranded = {}
end

---@param reason string
local function lost(reason)
  vim.list_extend(stranded, talk.queued)
  talk.queued = {}
  disconnect()
  reconnecting = talk.id ~= nil and retries < MAX_RETRIES
  if not reconnecting then
    return_stranded()
    return report({ message = reason })
  end
  retries = retries + 1
  vim.defer_fn(function()
    if not link then
      M.open()
    end
  end, RETRY_MS * retries)
end

---@return hermesd.Rpc?
local function connect()
  if link then
    return link
  end
  local program, problem = config.program()
  local ok, started = pcall(rpc.start, { program, "--stdio" }, config.env, receive, lost)
  if not ok then
    report({ message = problem or ("%s did not start: %s"):format(program, started) })
    return nil
  end
  link = started
  local hello = { protocolVersion = 1, clientCapabilities = CAPABILITIES }
  started:request("initialize", hello, function(err)
    if not err then
      talk.online = true
      lsp.attach_all()
    end
  end)
  return link
end

--- A request that needs no session. Failures are shown in the chat.
---@param method string
---@param params table
---@param on_result? fun(result: any)
function M.request(method, params, on_result)
  local connection = connect()
  if connection then
    connection:request(method, params, function(err, result)
      if err then
        report(err)
      elseif on_result then
        on_result(result)
      end
    end)
  end
end

--- Opens the session if need be: the one that was open, else this folder's last, else a new one.
---@param callback? fun(opened: boolean)
function M.open(callback)
  callback = callback or function() end
  if attached then
    return callback(true)
  elseif waiting then
    return table.insert(waiting, callback)
  end
  local connection = connect()
  if not connection then
    return callback(false)
  end
  waiting = { callback }

  local function start(id)
    talk.reset(id, talk.id and talk.cwd)
    local params = { sessionId = id, cwd = talk.cwd, mcpServers = {} }
    connection:request(id and "session/load" or "session/new", params, function(err, result)
      if err and id and err.code == NOT_FOUND then
        return start(nil)
      elseif err then
        report(err)
      else
        talk.id, talk.settings = id or result.sessionId, result.configOptions or {}
        wants_new, retries = false, 0
        remember()
        talk.changed()
      end
      reconnecting = false
      return_stranded()
      release(not err)
    end)
  end
  talk.cwd = talk.id and talk.cwd or vim.fn.getcwd()
  start(talk.id or not wants_new and remembered() or nil)
end

--- Whether the connection was lost, and the session is about to be opened again.
---@return boolean
function M.is_reconnecting()
  return reconnecting
end

--- A request about the session, which is opened if need be.
---@param method string
---@param params table
---@param callback hermesd.Callback
function M.ask(method, params, callback)
  M.open(function(opened)
    if not (opened and link) then
      return callback({ code = -32603, message = "The session did not open. :Hermes shows why." })
    end
    lsp.flush()
    link:request(method, vim.tbl_extend("error", params, { sessionId = talk.id }), callback)
  end)
end

--- Leaves the session by hanging up, which lets its turn go on; `session/close` would cancel it.
---@param id? string Without one, a new session starts.
---@param cwd? string
function M.switch(id, cwd)
  disconnect()
  wants_new = not id
  talk.reset(id, cwd)
  M.open()
end

--- Starts a turn, or steers the one that runs.
---@param prompt table[] ACP content blocks, the text first.
---@param editor table An EditorState.
---@param on_refused fun() Runs if the daemon has not taken the message.
function M.send(prompt, editor, on_refused)
  local function ask(method, on_result)
    lsp.flush()
    local connection = link --[[@as hermesd.Rpc]]
    local params = { sessionId = talk.id, prompt = prompt, _meta = { hermesd = { editor = editor } } }
    connection:request(method, params, function(err, result)
      talk.running = turn_runs
      talk.changed()
      if not err then
        return on_result(result)
      end
      report(err)
      if method ~= "session/prompt" or err.code == NO_MODEL or err.code == INVALID then
        talk.queued = {}
        on_refused()
      end
    end)
  end

  local function start_turn()
    vim.iter(prompt):each(talk.add_to_prompt)
    talk.running = true
    ask("session/prompt", function(result)
      local reason = result.stopReason
      if reason ~= "end_turn" then
        local text = reason == "cancelled" and "Stopped." or ("Stopped: %s."):format(reason:gsub("_", " "))
        talk.add({ kind = "notice", severity = "info", text = text })
      end
    end)
  end

  M.open(function(opened)
    if not opened then
      return on_refused()
    elseif not talk.running then
      return start_turn()
    end
    table.insert(talk.queued, prompt[1].text)
    talk.changed()
    ask("_hermesd/steer", function(result)
      if not result.queued then
        table.remove(talk.queued)
        start_turn()
      end
    end)
  end)
end

function M.cancel()
  if link and attached then
    link:send({ method = "session/cancel", params = { sessionId = talk.id } })
  end
end

---@param id string
---@param value string
function M.configure(id, value)
  M.request("session/set_config_option", { sessionId = talk.id, configId = id, value = value }, function(result)
    talk.settings = result.configOptions
    talk.changed()
  end)
end

vim.api.nvim_create_autocmd("VimLeavePre", { group = "hermesd", callback = disconnect })

return M
