--- Reviews the agent's changes after they have landed: each hunk is kept or reverted.
local answers = require("hermesd.answers")
local buffers = require("hermesd.buffers")
local diffview = require("hermesd.diffview")
local hunks = require("hermesd.hunks")
local notify = require("hermesd.notify")
local panel = require("hermesd.panel")
local pause = require("hermesd.pause")
local render = require("hermesd.render")
local session = require("hermesd.session")
local talk = require("hermesd.conversation")

local M = {}

local LISTED_FILES = 7
local KEYS = {
  render.keys({
    { "a", "Keep hunk" },
    { "A", "file" },
    { "ga", "all   " },
    { "r", "Revert hunk" },
    { "R", "file" },
    { "gr", "all   " },
    { "c", "Revert hunk with a reason" },
    { "C", "file" },
    { "gc", "all" },
  }),
  render.keys({
    { "<Tab>", "Next hunk" },
    { "]f", "Next file" },
    { "gf", "Open the file" },
    { "s", "Turn or session" },
    { "q", "Close" },
  }),
}
local SCOPES = { turn = "the last turn", session = "this session" }

---@type hermesd.DiffView?
local view
local scope, notes, viewed_session = "turn", {}, nil
---@type string? Why the last keep or revert failed.
local failure
local busy, was_running = false, false

---@param result table A ChangesResponse.
---@return hermesd.File[]
function M.files(result)
  return vim.tbl_map(function(changed)
    local file = hunks.file(changed.path, changed.hunks, changed.oldText or "")
    return vim.tbl_extend("error", file, { fate = not changed.oldText and "new" or not changed.newText and "deleted" })
  end, result.files)
end

--- Keeps or reverts hunks.
---@param chosen hermesd.Hunk[]
---@param keep boolean
---@param reason string?
---@param within string The scope that they were listed in.
---@param callback hermesd.Callback
function M.send(chosen, keep, reason, within, callback)
  local ids = vim.tbl_map(function(hunk)
    return hunk.id
  end, chosen)
  local params = { action = keep and "keep" or "revert", hunks = ids, scope = within, feedback = reason }
  session.ask("_hermesd/review", params, callback)
end

---@param file hermesd.File|{fate: string|false}
---@param is_shown boolean
---@return hermesd.Row
local function row_of(file, is_shown)
  local added, removed = 0, 0
  for _, hunk in ipairs(file.hunks) do
    added, removed = added + #buffers.lines(hunk.newText), removed + #buffers.lines(hunk.oldText)
  end
  return {
    { is_shown and "▸ " or "  ", "Key" },
    { render.short(file.path), is_shown and "Key" or nil },
    { " +" .. added, "Added" },
    { " -" .. removed, "Removed" },
    { "  " .. (file.fate or render.count(#file.hunks, "hunk")), "Muted" },
  }
end

---@param file hermesd.File
---@return hermesd.Look
local function look(file)
  local files, shown = assert(view).files, assert(view).shown
  local rows = render.put({}, failure or "", "Failed")
  local first = math.max(math.min(shown - math.floor(LISTED_FILES / 2), #files - LISTED_FILES + 1), 1)
  for number = first, math.min(first + LISTED_FILES - 1, #files) do
    table.insert(rows, row_of(files[number], number == shown))
  end
  table.insert(rows, {})
  render.put(vim.list_extend(rows, KEYS), table.concat(notes, "\n"), "Waiting")
  return {
    sides = { hunks.side(file), hunks.side(file, {}) },
    bars = {
      { { " Before  ", "Removed" }, { render.short(file.path) } },
      { { " Now", "Added" }, { ("  file %d of %d"):format(shown, #files), "Muted" } },
    },
    marks = vim.fn["repeat"]({ { "?", "", "Waiting" } }, #file.hunks),
    title = { { (" Changed in %s: %s"):format(SCOPES[scope], render.count(#files, "file")), "Agent" } },
    notes = rows,
  }
end

--- Shows a new list, with the cursor on the hunk that it was on, or else on the next one.
---@param result table A ChangesResponse.
local function update(result)
  local files = M.files(result)
  notes = result.notes or {}
  if not files[1] then
    if view then
      view:close()
    end
    notify(("There is nothing to review in %s."):format(SCOPES[scope]))
    if notes[1] then
      talk.add({ kind = "notice", severity = "warning", text = table.concat(notes, "\n") })
    end
  elseif view and not view.closed and vim.deep_equal(files, view.files) then
    view:draw()
  elseif view and not view.closed then
    local number, index, before = math.min(view.shown, #files), 1, view.files[view.shown]
    for other, file in ipairs(files) do
      if file.path == before.path and view:nearest() <= #file.hunks then
        number, index = other, view:nearest()
      elseif file.path == before.path then
        number = other % #files + 1
      end
    end
    view.files = files
    view:show(number, index)
    pause.restart()
  end
end

local function refresh()
  if view and not view.closed and not busy then
    session.ask("_hermesd/changes", { scope = scope }, function(err, result)
      if err then
        return notify(err.message, vim.log.levels.WARN)
      end
      update(result)
    end)
  end
end

---@return boolean
function M.has_cursor()
  return view ~= nil and view:has_cursor()
end

---@param which "hunk"|"file"|"all"
---@param keep boolean
---@param reason? string|true True asks for one.
function M.decide(which, keep, reason)
  if not view or busy or not pause.admits_answer() then
    return
  end
  local chosen = {}
  for _, file in ipairs(which == "all" and view.files or { view.files[view.shown] }) do
    vim.list_extend(chosen, which == "hunk" and { file.hunks[view:nearest()] } or file.hunks)
  end
  answers.with_reason(reason, "Revert", function(text)
    busy = true
    M.send(chosen, keep, text, scope, function(err, result)
      busy, failure = false, err and err.message
      pause.restart()
      if err then
        return refresh()
      end
      update(result)
    end)
  end)
end

---@param step integer
local function next_file(step)
  local open = assert(view, "no view")
  open:show((open.shown + step - 1) % #open.files + 1, 1)
end

local function go_to_file()
  local open = assert(view, "no view")
  local path, line = open.files[open.shown].path, vim.fn.line(".", open.windows[2])
  if not (buffers.find(path) or vim.fn.filereadable(path) == 1) then
    return notify("That file has been deleted.")
  end
  vim.cmd(("-tab sbuffer %d | setlocal buflisted | diffoff | %d"):format(buffers.load(path), line))
end

local function switch_scope()
  M.open(scope == "turn" and "session" or "turn")
end

---@param files hermesd.File[]
---@return hermesd.DiffView
local function open_view(files)
  local opened = diffview.open({ "before", "after", "changes" }, files, look)
  local keys = {
    ["]f"] = panel.key("Next file", next_file, 1),
    ["[f"] = panel.key("Previous file", next_file, -1),
    gf = panel.key("Open the file", go_to_file),
    s = panel.key("Switch between the turn and the session", switch_scope),
  }
  for which, letters in pairs({ hunk = { "a", "r", "c" }, file = { "A", "R", "C" }, all = { "ga", "gr", "gc" } }) do
    keys[letters[1]] = panel.key("Keep: " .. which, M.decide, which, true)
    keys[letters[2]] = panel.key("Revert: " .. which, M.decide, which, false)
    keys[letters[3]] = panel.key("Revert with a reason: " .. which, M.decide, which, false, true)
  end
  opened:map(keys)
  for _, buf in ipairs(opened.buffers) do
    vim.api.nvim_create_autocmd("TabEnter", { buffer = buf, callback = refresh })
  end
  return opened
end

---@param wanted "turn"|"session"
function M.open(wanted)
  session.ask("_hermesd/changes", { scope = wanted }, function(err, result)
    if err then
      return notify(err.message, vim.log.levels.WARN)
    elseif not result.files[1] and M.has_cursor() then
      return notify(("There is nothing to review in %s."):format(SCOPES[wanted]))
    elseif view then
      view:close()
    end
    scope, viewed_session, failure, busy = wanted, talk.id, nil, false
    if result.files[1] then
      vim.cmd.stopinsert()
      view = open_view(M.files(result))
      view:show(1, 1)
      pause.restart()
    end
    update(result)
  end)
end

table.insert(talk.watchers, function()
  if view and talk.id ~= viewed_session then
    view:close()
  elseif was_running and not talk.running and talk.online then
    failure = nil
    refresh()
  end
  was_running = talk.running and not busy
end)

return M
