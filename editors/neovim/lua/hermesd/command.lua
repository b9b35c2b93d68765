--- The :Hermes command.
local answers = require("hermesd.answers")
local changes = require("hermesd.changes")
local chat = require("hermesd.chat")
local config = require("hermesd.config")
local context = require("hermesd.context")
local inline = require("hermesd.inline")
local notify = require("hermesd.notify")
local pause = require("hermesd.pause")
local review = require("hermesd.review")
local session = require("hermesd.session")
local talk = require("hermesd.conversation")

local M = {}

local SCOPES, SPANS = { "hunk", "file", "all" }, { "turn", "session" }

---@type table<string, fun(argument: string, range: [integer, integer]?)>
local actions = { toggle = chat.toggle, stop = session.cancel, edit = inline.start }

function actions.add(_, range)
  local mention = context.mention(range)
  if not mention then
    return notify("There is no file to add. Select some lines instead.")
  end
  chat.append(mention .. " ")
  chat.focus()
  session.open()
end

function actions.ask(text, range)
  if text == "" and range then
    return actions.add("", range)
  elseif text == "" then
    chat.focus()
    return session.open()
  end
  local mention = range and context.mention(range)
  chat.open()
  local question = chat.question()
  chat.send(mention and text .. " " .. mention or text, question and pause.admits_answer() and question or nil, range)
end

for name, kind in pairs({ accept = "allow_once", reject = "reject_once" }) do
  actions[name] = function(argument)
    local scope, reason = argument:match("^(%S*)%s*(.*)$")
    if scope ~= "" and not vim.list_contains(SCOPES, scope) then
      return notify(("Use :Hermes %s [hunk|file|all] [reason]."):format(name), vim.log.levels.WARN)
    end
    local is_part, request = scope == "hunk" or scope == "file", talk.requests[1]
    reason = reason ~= "" and reason or nil
    -- What has landed is decided only with a scope, since a bare command is meant for a request.
    if changes.has_cursor() and scope ~= "" then
      changes.decide(scope, name == "accept", reason)
    elseif inline.has_cursor() and (is_part or scope == "all" and not request) then
      inline.decide(is_part and scope or "file", name == "accept", reason)
    elseif not request then
      notify("Nothing is waiting for an answer.")
    elseif is_part then
      review.decide(scope, name == "accept", reason)
    elseif pause.admits_answer() then
      answers.choose(request, kind, reason)
    end
  end
end

function actions.review()
  if not talk.requests[1] then
    return notify("Nothing is waiting for an answer. :Hermes changes shows what has landed.")
  end
  review.open(talk.requests[1])
end

function actions.changes(span)
  if span ~= "" and not vim.list_contains(SPANS, span) then
    return notify("Use :Hermes changes [turn|session].", vim.log.levels.WARN)
  end
  changes.open(span == "session" and "session" or "turn")
end

function actions.new()
  session.switch()
  chat.focus()
end

---@param info table An ACP session.
---@return string
local function describe(info)
  local live = vim.tbl_get(info, "_meta", "hermesd") or {}
  local state = live.waiting and "waiting for you" or live.running and "running" or info.updatedAt:sub(1, 10)
  return ("%s  (%s%s)"):format(info.title or "Untitled", state, info.sessionId == talk.id and ", open" or "")
end

function actions.sessions()
  local cwd, sessions = vim.fn.getcwd(), {}
  local function page(cursor)
    session.request("session/list", { cwd = cwd, cursor = cursor }, function(result)
      vim.list_extend(sessions, result.sessions)
      if result.nextCursor and #sessions < 200 then
        return page(result.nextCursor)
      elseif not sessions[1] then
        return notify("This folder has no sessions yet.")
      end
      vim.ui.select(sessions, { prompt = "Session", format_item = describe }, function(info)
        if info then
          session.switch(info.sessionId, cwd)
          chat.open()
        end
      end)
    end)
  end
  page()
end

for _, id in ipairs({ "mode", "model", "effort" }) do
  local function label(choice)
    local mark = choice.value == talk.setting(id).currentValue and " (current)" or ""
    return choice.name .. mark .. (choice.description and ": " .. choice.description or "")
  end
  actions[id] = function(value)
    session.open(function(opened)
      if not opened then
        return
      elseif value ~= "" then
        return session.configure(id, value)
      elseif not talk.setting(id) then
        return notify(("There is no %s to choose. Run :Hermes setup."):format(id))
      end
      vim.ui.select(talk.setting(id).options, { prompt = talk.setting(id).name, format_item = label }, function(choice)
        if choice then
          session.configure(id, choice.value)
        end
      end)
    end)
  end
end

function actions.learned()
  require("hermesd.learned").open()
end

function actions.setup()
  local program, problem = config.program()
  if not program then
    chat.open()
    talk.add({ kind = "notice", severity = "error", text = problem })
    return
  end
  local buf = vim.api.nvim_create_buf(false, true)
  vim.api.nvim_open_win(buf, true, { split = "below", win = -1 })
  vim.fn.jobstart({ program, "setup" }, {
    term = true,
    on_exit = function(_, code)
      if code == 0 then
        session.open()
      end
    end,
  })
  vim.cmd.startinsert()
end

---@param command vim.api.keyset.create_user_command.command_args
function M.run(command)
  local range = command.range > 0 and { command.line1, command.line2 } or nil
  local name, argument = vim.trim(command.args):match("^(%S*)%s*(.*)$")
  if vim.startswith(name, "/") then
    name, argument = "ask", command.args
  elseif name == "" then
    name = range and "add" or "toggle"
  end
  if not actions[name] then
    return notify(("There is no :Hermes %s. To send a message, use :Hermes ask."):format(name), vim.log.levels.WARN)
  end
  actions[name](argument, range)
end

---@param lead string The word that is being typed.
---@param line string The command line, up to the cursor.
---@return string[]
function M.complete(lead, line)
  local name, rest = line:match("H%a*%s+(%S+)%s+(.*)$")
  local words = {}
  if lead:match("^[@/]") then
    local _, matches = context.complete(lead, true)
    return vim.tbl_map(function(match)
      return match.word
    end, matches or {})
  elseif not name then
    words = vim.fn.sort(vim.tbl_keys(actions))
  elseif rest == lead and (name == "accept" or name == "reject") then
    words = SCOPES
  elseif rest == lead and name == "changes" then
    words = SPANS
  elseif talk.setting(name) then
    words = vim.tbl_map(function(choice)
      return choice.value
    end, talk.setting(name).options)
  end
  return vim.tbl_filter(function(word)
    return vim.startswith(word, lead)
  end, words)
end

return M
