--- Reviews a proposal in a diff. The right side is what would land, and the user can change it.
local answers = require("hermesd.answers")
local diffview = require("hermesd.diffview")
local hunks = require("hermesd.hunks")
local notify = require("hermesd.notify")
local panel = require("hermesd.panel")
local pause = require("hermesd.pause")
local proposal = require("hermesd.proposal")
local render = require("hermesd.render")
local talk = require("hermesd.conversation")

local M = {}

---@class hermesd.Review
---@field request hermesd.Request
---@field view hermesd.DiffView
---@field keys table<string, [string, function|string]>
---@field editing? hermesd.File

---@type hermesd.Review?
local current
local KEYS = {
  {},
  render.keys({
    { "a", "Accept hunk" },
    { "A", "file" },
    { "ga", "all   " },
    { "r", "Reject hunk" },
    { "R", "file" },
    { "gr", "all   " },
    { "c", "Reject hunk with a reason" },
    { "C", "file" },
    { "gc", "all" },
  }),
  render.keys({
    { "<Tab>", "Next hunk" },
    { "<S-Tab>", "Previous hunk" },
    { "e", "Edit the proposal" },
    { "E", "Drop your edits" },
    { "q", "Decide later" },
  }),
}
local EDITING_KEYS = {
  {},
  { { "Change the right side as you would any buffer. Nothing is written until you accept." } },
  render.keys({ { ":w", "or" }, { "<C-s>", "Back to the review" } }),
}

---@param review hermesd.Review
---@param file hermesd.File
---@return hermesd.Look
local function look(review, file)
  local request, files = review.request, review.view.files
  local place = #files > 1 and ("  file %d of %d"):format(review.view.shown, #files) or ""
  local progress = ("  %d of %d hunks decided"):format(vim.tbl_count(request.verdicts), #proposal.hunks(request))
  local own = review.editing and ", editing" or request.edits[file.path] and ", with your edits" or ""
  return {
    sides = { hunks.side(file), proposal.side(request, file) },
    bars = {
      { { " Now  ", "Removed" }, { render.short(file.path) }, { place, "Muted" } },
      { { " Proposed", "Added" }, { own, "Waiting" }, { progress, "Muted" } },
    },
    marks = vim.tbl_map(function(hunk)
      return render.verdict(request, hunk)
    end, file.hunks),
    title = { { " " .. render.title(request), "Waiting" } },
    notes = vim.list_extend(render.notes(request), review.editing and EDITING_KEYS or KEYS),
  }
end

---@param review hermesd.Review
local function stop_editing(review)
  local buf = review.view.buffers[2]
  if review.editing and not review.view.closed then
    review.editing = nil
    vim.cmd.stopinsert()
    vim.keymap.del({ "n", "i" }, "<C-s>", { buffer = buf })
    vim.bo[buf].modifiable, vim.bo[buf].modified, vim.bo[buf].buftype = false, false, "nofile"
    review.view:map(review.keys)
    review.view:draw()
    pause.restart()
    talk.changed()
  end
end

--- Makes the right side an ordinary buffer, with none of the review's keys.
---@param review hermesd.Review
local function start_editing(review)
  local view = review.view
  local file = view.files[view.shown]
  if not proposal.is_editable(review.request, file) then
    return notify("This file cannot be edited here: it is deleted, binary or too large.")
  end
  review.editing = file
  for key in pairs(view:map(review.keys)) do
    for _, buf in ipairs(view.buffers) do
      vim.keymap.del("n", key, { buffer = buf })
    end
  end
  vim.api.nvim_set_current_win(view.windows[2])
  vim.bo.modifiable, vim.bo.buftype = true, "acwrite"
  vim.keymap.set({ "n", "i" }, "<C-s>", panel.key("", stop_editing, review)[2], { buffer = 0, desc = "Stop editing" })
  view:draw()
end

--- Follows the user's typing, so that an answer from anywhere has all of it.
---@param review hermesd.Review
local function watch_typing(review)
  local buf = review.view.buffers[2]
  vim.api.nvim_buf_attach(buf, false, {
    on_lines = function()
      if review.editing then
        local lines = vim.api.nvim_buf_get_lines(buf, 0, -1, true)
        proposal.edit(review.request, review.editing, (lines[2] or lines[1] ~= "") and lines or {})
        review.request.block = nil
      end
    end,
  })
  vim.api.nvim_create_autocmd("BufWriteCmd", { buffer = buf, callback = panel.key("", stop_editing, review)[2] })
  -- The text is kept without a write, so it must not hold up :quit.
  vim.api.nvim_create_autocmd({ "TextChanged", "InsertLeave", "QuitPre" }, { buffer = buf, command = "setlocal nomod" })
end

---@param review hermesd.Review
local function drop_edits(review)
  if pause.admits_answer() then
    proposal.edit(review.request, review.view.files[review.view.shown])
    review.request.block = nil
    review.view:draw()
    talk.changed()
  end
end

---@param scope "hunk"|"file"
---@param accept boolean
---@param reason? string|true True asks for one.
function M.decide(scope, accept, reason)
  local review = current
  if not review or not review.view:has_cursor() then
    return notify("That works in the diff, which :Hermes review opens.")
  elseif not pause.admits_answer() then
    return
  end
  stop_editing(review)
  local request, view = review.request, review.view
  local own = view.files[view.shown].hunks
  local chosen = scope == "hunk" and { own[view:nearest()] } or vim.tbl_filter(proposal.undecided(request), own)
  answers.with_reason(reason, "Reject", function(text)
    if not answers.decide(request, chosen, accept, text) or view.closed then
      return
    elseif talk.requests[1] ~= request then
      return view:close()
    end
    view:advance(1, proposal.undecided(request))
  end)
end

--- The keys that answer a whole request, in the chat and in the diff.
---@param waiting fun(): hermesd.Request?
---@return table<string, [string, function]>
function M.request_keys(waiting)
  local function run(action, ...)
    local request = waiting()
    if not request then
      notify("Nothing is waiting for an answer.")
    elseif action == M.open or pause.admits_answer() then
      action(request, ...)
    end
  end
  local keys = {
    gc = panel.key("Reject with a reason", run, answers.reject_with_reason),
    gd = panel.key("Review", run, M.open),
  }
  for kind, key in pairs(render.OPTION_KEYS) do
    keys[key] = panel.key("Answer: " .. kind:gsub("_", " "), run, answers.choose, kind)
  end
  return keys
end

--- Opens an edit as a diff, and any other request as a picker.
---@param request hermesd.Request
function M.open(request)
  if not proposal.hunks(request)[1] then
    return answers.pick(request)
  elseif current then
    current.view:close()
  end
  ---@type table
  local review = { request = request }
  review.view = diffview.open({ "now", "proposed", "notes" }, proposal.files(request), function(file)
    return look(review, file)
  end)
  review.keys = M.request_keys(function()
    return request
  end)
  for scope, letters in pairs({ hunk = { "a", "r", "c" }, file = { "A", "R", "C" } }) do
    review.keys[letters[1]] = panel.key("Accept this " .. scope, M.decide, scope, true)
    review.keys[letters[2]] = panel.key("Reject this " .. scope, M.decide, scope, false)
    review.keys[letters[3]] = panel.key("Reject this " .. scope .. " with a reason", M.decide, scope, false, true)
  end
  review.keys.e = panel.key("Edit the proposal", start_editing, review)
  review.keys.E = panel.key("Drop your edits to this file", drop_edits, review)
  current = review
  pause.restart()
  review.view:show(1, 1)
  if request.verdicts[review.view.files[1].hunks[1].id] ~= nil then
    review.view:advance(1, proposal.undecided(request))
  end
  review.view:map(review.keys)
  watch_typing(review)
end

table.insert(talk.watchers, function()
  local review = current
  -- Typing must not spill into another window. If the daemon has only restarted, the request comes back.
  if review and talk.requests[1] ~= review.request and (review.request.answered or not review.editing) then
    current = nil
    review.view:close()
  end
end)

return M
