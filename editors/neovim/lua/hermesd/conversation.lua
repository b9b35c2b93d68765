--- What the daemon has said about the open session. Holds no window and sends nothing.
local pause = require("hermesd.pause")

---@class hermesd.Item
---@field kind "user"|"agent"|"thought"|"call"|"notice"
---@field text? string
---@field attached? string[] The names of a prompt's attachments.
---@field severity? string
---@field call? table An ACP tool call, with its updates merged in.
---@field plan? string The plan that the call submitted.
---@field ended? boolean Its turn is over, so more text is another message.
---@field announced? boolean The user has been told of it.
---@field brief? string A notice in one line.
---@field open? boolean Whether the user has unfolded it.
---@field block? hermesd.Block How it looks; dropped when it changes.

---@class hermesd.Request A permission request or a question that waits for the user.
---@field id integer|string
---@field params table
---@field respond fun(result: table)
---@field verdicts table<string, boolean> By hunk id, whether it is accepted.
---@field reasons table<string, string> By hunk id.
---@field feedback? string The remark for the whole request, which another editor has left in its draft.
---@field edits table<string, string[]> By path, the user's own version of a proposed file.
---@field save_draft fun() Has the daemon keep the verdicts and the reasons.
---@field files? hermesd.File[]
---@field plan? string The plan that it asks about.
---@field announced? boolean The user has been told of it.
---@field answered? boolean
---@field block? hermesd.Block

---@class hermesd.Conversation
---@field id? string
---@field cwd string
---@field title? string
---@field items hermesd.Item[]
---@field calls table<string, hermesd.Item>
---@field requests hermesd.Request[]
---@field queued string[] Messages sent during the turn that have not joined it yet.
---@field plan table[]
---@field settings table[] ACP config options.
---@field commands table[]
---@field usage? table
---@field running boolean
---@field online boolean
local M = { commands = {}, online = false }

---@type fun()[]
M.watchers = {}
local scheduled = false

--- Tells the watchers soon, once for many changes.
function M.changed()
  if scheduled then
    return
  end
  scheduled = true
  vim.defer_fn(function()
    scheduled = false
    for _, watcher in ipairs(M.watchers) do
      watcher()
    end
    vim.cmd.redrawstatus({ bang = true })
  end, 25)
end

---@param id? string
---@param cwd? string
function M.reset(id, cwd)
  M.id, M.cwd, M.title, M.usage, M.running = id, cwd or vim.fn.getcwd(), nil, nil, false
  M.items, M.calls, M.requests, M.queued, M.plan, M.settings = {}, {}, {}, {}, {}, {}
  M.changed()
end

---@param item hermesd.Item
---@return hermesd.Item
function M.add(item)
  table.insert(M.items, item)
  M.changed()
  return item
end

---@param kind string
---@return hermesd.Item item The last one if it is of this kind, else a new one.
local function continued(kind)
  local last = M.items[#M.items]
  local item = last and last.kind == kind and not last.ended and last
    or M.add({ kind = kind, text = "", attached = {} })
  item.block = nil
  return item
end

---@param content table An ACP content block.
function M.add_to_prompt(content)
  local item = continued("user")
  if content.type == "text" then
    item.text = item.text == "" and content.text or item.text .. "\n\n" .. content.text
  else
    local uri = content.uri or content.resource and content.resource.uri
    table.insert(item.attached, uri and vim.uri_decode(vim.fs.basename(uri)) or content.type)
  end
  M.changed()
end

---@param update table An ACP session update.
function M.apply(update)
  local kind = update.sessionUpdate
  if kind == "agent_message_chunk" or kind == "agent_thought_chunk" then
    local item = continued(kind == "agent_message_chunk" and "agent" or "thought")
    item.text = item.text .. (update.content.text or "")
  elseif kind == "user_message_chunk" then
    if M.queued[1] == update.content.text then
      table.remove(M.queued, 1)
    end
    M.add_to_prompt(update.content)
  elseif kind == "tool_call" or kind == "tool_call_update" then
    local item = kind == "tool_call_update" and M.calls[update.toolCallId] or M.add({ kind = "call", call = {} })
    item.call, item.block = vim.tbl_extend("force", item.call, update), nil
    M.calls[update.toolCallId] = item
  elseif kind == "notice" then
    local text = update.title .. (update.description and "\n" .. update.description or "")
    M.add({ kind = "notice", text = text, severity = update.severity })
  elseif kind == "plan" then
    M.plan = update.entries
  elseif kind == "usage_update" then
    M.usage = update
  elseif kind == "session_info_update" then
    M.title = update.title or M.title
  elseif kind == "config_option_update" then
    M.settings = update.configOptions
  elseif kind == "available_commands_update" then
    M.commands = update.availableCommands
  end
  M.changed()
end

---@param request hermesd.Request
function M.add_request(request)
  local call = request.params.toolCall
  if call and call.kind == "switch_mode" then
    local item = M.calls[call.toolCallId] or M.add({ kind = "call", call = call })
    request.plan = vim.tbl_get(call, "content", 1, "content", "text")
    item.plan, item.block, M.calls[call.toolCallId] = request.plan, nil, item
  end
  table.insert(M.requests, request)
  pause.restart()
  M.changed()
end

---@param id integer|string
---@return boolean was_open
function M.drop_request(id)
  for index, request in ipairs(M.requests) do
    if request.id == id then
      table.remove(M.requests, index)
      pause.restart()
      M.changed()
      return true
    end
  end
  return false
end

---@param running boolean
function M.set_running(running)
  if not running and M.items[1] then
    M.items[#M.items].ended = true
  end
  M.running = running
  M.changed()
end

---@return boolean edited Whether an edit has landed since the last prompt.
function M.has_edited()
  for item in vim.iter(M.items):rev() do
    if item.kind == "user" then
      return false
    elseif item.call and item.call.kind == "edit" and item.call.status == "completed" then
      return true
    end
  end
  return false
end

---@param id string
---@return table?
function M.setting(id)
  return vim.iter(M.settings):find(function(setting)
    return setting.id == id
  end)
end

---@return "offline"|"waiting"|"working"|"ready"
function M.activity()
  return not M.online and "offline" or M.requests[1] and "waiting" or M.running and "working" or "ready"
end

---@return string meter How full the context is, and the cost so far.
function M.meter()
  local usage = M.usage
  if not usage then
    return ""
  end
  local share = ("%d%%"):format(math.ceil(100 * usage.used / math.max(usage.size, 1)))
  return usage.cost and ("%s $%.2f"):format(share, usage.cost.amount) or share
end

M.reset()

return M
