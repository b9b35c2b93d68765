--- An inline edit: an instruction about some lines, whose hunks are then reviewed in the file's own buffer.
local answers = require("hermesd.answers")
local buffers = require("hermesd.buffers")
local changes = require("hermesd.changes")
local chat = require("hermesd.chat")
local context = require("hermesd.context")
local hunks = require("hermesd.hunks")
local notify = require("hermesd.notify")
local overlay = require("hermesd.overlay")
local panel = require("hermesd.panel")
local pause = require("hermesd.pause")
local proposal = require("hermesd.proposal")
local render = require("hermesd.render")
local review = require("hermesd.review")
local session = require("hermesd.session")
local talk = require("hermesd.conversation")

local M = {}

---@class hermesd.Inline
---@field buf integer
---@field session? string
---@field instruction string
---@field selected hermesd.Side The buffer as it was, with the selection as its one span.
---@field asked? boolean The turn has asked about an edit to this file.
---@field handed? hermesd.Request The last request that was left to the chat.
---@field ended? boolean
---@field request? hermesd.Request
---@field file? hermesd.File The request's hunks, or without one those that have landed unasked.
---@field side? hermesd.Side Where those hunks were in the buffer.
---@field unmap? fun()

---@type hermesd.Inline?
local edit
local unsent = "" -- The last instruction, if the daemon did not take it.
local group = vim.api.nvim_create_augroup("hermesd.inline", {})

---@param buf integer
---@return string[]
local function lines_of(buf)
  return vim.api.nvim_buf_get_lines(buf, 0, -1, true)
end

---@param own hermesd.Inline
---@param files hermesd.File[]
---@return hermesd.File?
local function own_file(own, files)
  return vim.iter(files):find(function(file)
    return buffers.find(file.path) == own.buf
  end)
end

---@param own hermesd.Inline
---@return hermesd.Row[]
local function caption(own)
  local leader, request = vim.fn.keytrans(vim.g.maplocalleader or "\\"), own.request
  local keys = render.keys({
    { leader .. "a", request and "Accept" or "Keep" },
    { leader .. "r", request and "Reject" or "Revert" },
    { leader .. "c", "with a reason" },
    { leader .. "A " .. leader .. "R", "all" },
    { leader .. "d", request and "Diff or edit" or "Diff" },
    not request and { leader .. "q", "Later" } or nil,
  })
  local rows = request and render.notes(request) or {}
  for _, file in ipairs(request and proposal.files(request) or {}) do
    render.put(rows, file ~= own.file and "Also changes " .. render.short(file.path) or "", "Waiting")
  end
  return vim.list_extend(rows, { keys })
end

---@param own hermesd.Inline
---@return hermesd.Side side Where the hunks are now.
---@return fun(index: integer): boolean is_open
local function places(own)
  return hunks.follow(own.side, lines_of(own.buf)),
    function(index)
      return not own.request or own.request.verdicts[own.file.hunks[index].id] == nil
    end
end

---@param own hermesd.Inline
local function draw(own)
  if not own.file then
    local doing = talk.requests[1] and "waiting for you in the chat" or "working"
    local row = { { "hermesd: " .. doing .. "  ", talk.requests[1] and "Waiting" or "Busy" }, { own.instruction } }
    return overlay.draw(
      own.buf,
      { { span = hunks.follow(own.selected, lines_of(own.buf)).spans[1], caption = { row } } }
    )
  end
  local patches, side, is_open = {}, places(own)
  local near = hunks.nearest(side, vim.fn.line(".", vim.fn.win_findbuf(own.buf)[1] or 0), is_open)
  for index, hunk in ipairs(own.file.hunks) do
    local patch = { span = side.spans[index], caption = index == near and caption(own) or {} }
    if not own.request then
      patch.above = hunk.oldText
    elseif own.request.verdicts[hunk.id] ~= false then
      patch.below = hunk.newText
    end
    if not is_open(index) then
      local sign, label, colour = unpack(render.verdict(own.request, hunk))
      patch.caption = { { { sign .. " " .. label, colour } } }
    end
    patches[index] = patch
  end
  overlay.draw(own.buf, patches)
end

---@param own hermesd.Inline
local function hide(own)
  if own.unmap then
    own.unmap()
  end
  own.request, own.file, own.unmap = nil, nil, nil
end

local function finish()
  if edit then
    hide(edit)
    vim.api.nvim_clear_autocmds({ group = group })
    pcall(overlay.draw, edit.buf, {})
  end
  edit = nil
end

local function open_diff()
  local request = edit and edit.request
  if request then
    return review.open(request)
  end
  finish()
  changes.open("turn")
end

---@param own hermesd.Inline
---@param file hermesd.File
---@param request? hermesd.Request
local function show(own, file, request)
  hide(own)
  own.file, own.request, own.side = file, request, hunks.side(file, not request and {} or nil)
  if not file.base then
    own.side.lines = lines_of(own.buf)
    for index, hunk in ipairs(file.hunks) do
      own.side.spans[index][1] = hunk.oldStart
    end
  end
  local keys = { ["<LocalLeader>d"] = panel.key("hermesd: open the diff", open_diff) }
  keys["<LocalLeader>q"] = not request and panel.key("hermesd: review later", finish) or nil
  for scope, letters in pairs({ hunk = { "a", "r", "c" }, file = { "A", "R", "C" } }) do
    keys["<LocalLeader>" .. letters[1]] = panel.key("hermesd: accept this " .. scope, M.decide, scope, true)
    keys["<LocalLeader>" .. letters[2]] = panel.key("hermesd: reject this " .. scope, M.decide, scope, false)
    keys["<LocalLeader>" .. letters[3]] = panel.key("hermesd: say why not this " .. scope, M.decide, scope, false, true)
  end
  own.unmap = overlay.lend(own.buf, keys)
  pause.restart()
  draw(own)
end

--- Shows the hunks that have landed unasked, and that are left to review.
---@param own hermesd.Inline
---@return hermesd.Callback
local function showing_landed(own)
  return function(err, result)
    if err then
      notify(err.message, vim.log.levels.WARN)
    end
    local file = not err and own_file(own, changes.files(result))
    if edit == own and file then
      show(own, file)
    elseif edit == own then
      finish()
    end
  end
end

---@return boolean has_hunks Whether the current buffer shows an inline edit's hunks.
function M.has_cursor()
  return edit ~= nil and edit.file ~= nil and edit.buf == vim.api.nvim_get_current_buf()
end

---@param scope "hunk"|"file"
---@param accept boolean
---@param reason? string|true True asks for one.
function M.decide(scope, accept, reason)
  local own = edit
  if not (own and own.file and pause.admits_answer()) then
    return
  end
  local request, chosen, side, is_open = own.request, {}, places(own)
  local near = hunks.nearest(side, vim.fn.line("."), is_open)
  for index, hunk in ipairs(own.file.hunks) do
    chosen[#chosen + 1] = is_open(index) and (scope ~= "hunk" or index == near) and hunk or nil
  end
  answers.with_reason(reason, request and "Reject" or "Revert", function(text)
    pause.restart()
    if request then
      answers.decide(request, chosen, accept, text)
      return
    end
    changes.send(chosen, accept, text, "turn", function(err, result)
      if err then
        notify(err.message, vim.log.levels.WARN)
        return session.ask("_hermesd/changes", {}, showing_landed(own))
      end
      showing_landed(own)(nil, result)
    end)
  end)
end

--- Follows the turn. Whatever cannot be shown in the buffer is shown in the chat, and the cursor stays where it is.
local function follow()
  local own, request = edit, talk.requests[1]
  if not own then
    return
  elseif talk.id ~= own.session or not vim.api.nvim_buf_is_loaded(own.buf) then
    return finish()
  elseif own.ended then
    return own.file and draw(own)
  end
  local file = request and own_file(own, proposal.files(request))
  -- The buffer cannot show the user's own version of a proposal.
  if file and not request.edits[file.path] and vim.iter(file.hunks):any(proposal.undecided(request)) then
    own.asked, request.announced = true, true
    if own.request ~= request then
      show(own, file, request)
    end
    return draw(own)
  end
  hide(own)
  if request and own.handed ~= request and vim.fn.bufwinid(own.buf) ~= -1 then
    own.handed = request
    chat.open()
  end
  if talk.running or request or session.is_reconnecting() then
    return draw(own)
  elseif own.asked or not talk.has_edited() then
    finish()
    return not own.asked and chat.open()
  end
  own.ended = true
  session.ask("_hermesd/changes", {}, showing_landed(own))
end

---@param buf integer
---@param range [integer, integer]
---@param mention string
---@param instruction string
local function send(buf, range, mention, instruction)
  local selected, editor =
    { lines = lines_of(buf), spans = { { range[1], range[2] - range[1] + 1 } } }, context.editor(range)
  local prompt = context.prompt(("Edit %s in place: %s"):format(mention, instruction))
  unsent = instruction
  session.open(function(opened)
    if not opened then
      return chat.open()
    elseif talk.running then
      return notify("A turn is running. Wait for it or stop it, then run :Hermes edit again.", vim.log.levels.WARN)
    end
    finish()
    unsent = ""
    local events = { "TextChanged", "TextChangedI", "CursorMoved" }
    vim.api.nvim_create_autocmd(events, { group = group, buffer = buf, callback = talk.changed })
    edit = { buf = buf, session = talk.id, instruction = instruction, selected = selected }
    session.send(prompt, editor, function()
      unsent = instruction
    end)
  end)
end

--- Starts an inline edit of the current buffer.
---@param instruction string If it is empty, the user is asked for one.
---@param range? [integer, integer] Without one, the cursor's line.
function M.start(instruction, range)
  local buf = vim.api.nvim_get_current_buf()
  range = range or { vim.fn.line("."), vim.fn.line(".") }
  if not buffers.is_file(buf) then
    return notify("An inline edit needs a file's buffer.")
  end
  local mention = assert(context.mention(range))
  if instruction ~= "" then
    return send(buf, range, mention, instruction)
  end
  local lines = range[1] == range[2] and "line " .. range[1] or ("lines %d-%d"):format(range[1], range[2])
  vim.ui.input({ prompt = ("Edit %s: "):format(lines), default = unsent }, function(typed)
    if typed and vim.trim(typed) ~= "" then
      send(buf, range, mention, typed)
    end
  end)
end

table.insert(talk.watchers, 1, follow)

return M
