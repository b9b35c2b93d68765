--- A proposal in Neovim's diff mode, in a tab page of its own. Both sides are copies: nothing here writes a file.
local answers = require("hermesd.answers")
local buffers = require("hermesd.buffers")
local notify = require("hermesd.notify")
local panel = require("hermesd.panel")
local pause = require("hermesd.pause")
local render = require("hermesd.render")
local talk = require("hermesd.conversation")

local M = {}

---@class hermesd.Side
---@field lines string[]
---@field spans [integer, integer][] For each hunk, its first line and its length.

---@class hermesd.File
---@field path string
---@field hunks hermesd.Hunk[]
---@field sides hermesd.Side[] Now, and as proposed.

---@class hermesd.Review
---@field request hermesd.Request
---@field files hermesd.File[]
---@field shown integer
---@field windows integer[] The two sides, then the notes.
---@field origin integer The window to go back to.

---@type hermesd.Review?
local view
local namespace = vim.api.nvim_create_namespace("hermesd.review")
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
  render.keys({ { "<Tab>", "Next hunk" }, { "<S-Tab>", "Previous hunk" }, { "q", "Decide later" } }),
}

---@param hunks hermesd.Hunk[] Those of one file.
---@param base string[]
---@return hermesd.Side[]
local function sides_of(hunks, base)
  -- For a very large file the daemon sends only excerpts, so the hunks are shown by themselves.
  local whole = vim.iter(hunks):all(function(hunk)
    local old = buffers.lines(hunk.oldText)
    return hunk.oldStart <= #base + 1
      and vim.deep_equal(old, vim.list_slice(base, hunk.oldStart, hunk.oldStart + #old - 1))
  end)
  return vim.tbl_map(function(field)
    local lines, spans, next_line = {}, {}, 1
    for index, hunk in ipairs(hunks) do
      vim.list_extend(
        lines,
        whole and vim.list_slice(base, next_line, hunk.oldStart - 1) or { "⋯ line " .. hunk.oldStart }
      )
      local own = buffers.lines(hunk[field])
      spans[index], next_line = { #lines + 1, #own }, hunk.oldStart + #buffers.lines(hunk.oldText)
      vim.list_extend(lines, own)
    end
    return { lines = vim.list_extend(lines, whole and base or {}, next_line), spans = spans }
  end, { "oldText", "newText" })
end

---@param request hermesd.Request
---@return hermesd.File[]
local function files_of(request)
  local files, bases = {}, {}
  for _, part in ipairs(request.params.toolCall.content) do
    if part.type == "diff" then
      bases[part.path] = part.oldText
    end
  end
  for _, hunk in ipairs(answers.hunks(request)) do
    if hunk.path ~= (files[#files] or {}).path then
      table.insert(files, { path = hunk.path, hunks = {} })
    end
    table.insert(files[#files].hunks, hunk)
  end
  for _, file in ipairs(files) do
    file.sides = sides_of(file.hunks, buffers.lines(bases[file.path] or ""))
  end
  return files
end

local function close()
  local closing = view
  view = nil
  if not closing then
    return
  end
  local inside = vim.list_contains(closing.windows, vim.api.nvim_get_current_win())
  for _, win in ipairs(closing.windows) do
    pcall(vim.api.nvim_win_close, win, true)
  end
  if inside then
    vim.fn.win_gotoid(closing.origin)
  end
end

---@param review hermesd.Review
local function mark(review)
  local file, request = review.files[review.shown], review.request
  for number, side in ipairs(file.sides) do
    local buf = vim.api.nvim_win_get_buf(review.windows[number])
    vim.api.nvim_buf_clear_namespace(buf, namespace, 0, -1)
    for index, hunk in ipairs(file.hunks) do
      local verdict = request.verdicts[hunk.id]
      local sign, word, group = unpack(
        verdict == nil and { "?", "", "HermesdWaiting" }
          or verdict and { "✓", "accepted", "HermesdDone" }
          or { "✗", "rejected " .. (request.reasons[hunk.id] or ""), "HermesdFailed" }
      )
      local line = math.max(math.min(side.spans[index][1], #side.lines), 1)
      local label = number == 2 and { { word, group } } or nil
      vim.api.nvim_buf_set_extmark(
        buf,
        namespace,
        line - 1,
        0,
        { sign_text = sign, sign_hl_group = group, virt_text = label }
      )
    end
  end
  local place = #review.files > 1 and ("  file %d of %d"):format(review.shown, #review.files) or ""
  local progress = ("  %d of %d hunks decided"):format(vim.tbl_count(request.verdicts), #answers.hunks(request))
  vim.wo[review.windows[1]][0].winbar =
    panel.bar({ { " Now  ", "Removed" }, { render.short(file.path) }, { place, "Muted" } })
  vim.wo[review.windows[2]][0].winbar = panel.bar({ { " Proposed", "Added" }, { progress, "Muted" } })
end

---@param review hermesd.Review
---@param number integer The file.
---@param index integer The hunk within it.
local function show(review, number, index)
  local file = review.files[number]
  for which, side in ipairs(review.shown ~= number and file.sides or {}) do
    vim.api.nvim_win_call(review.windows[which], function()
      vim.bo.modifiable = true
      vim.api.nvim_buf_set_lines(0, 0, -1, true, side.lines)
      vim.bo.modifiable = false
      vim.treesitter.stop()
      vim.bo.filetype = vim.filetype.match({ filename = file.path, buf = 0 }) or ""
      vim.cmd("diffthis | diffupdate")
      vim.cmd("setlocal number signcolumn=yes:1 foldcolumn=0 conceallevel=0 winfixbuf")
    end)
  end
  review.shown = number
  mark(review)
  vim.api.nvim_set_current_win(review.windows[2])
  vim.fn.cursor(file.sides[2].spans[index][1], 1)
  vim.cmd("normal! zv")
end

---@param review hermesd.Review
---@return integer index The shown file's hunk that is nearest to the cursor.
local function nearest(review)
  local which = vim.api.nvim_get_current_win() == review.windows[1] and 1 or 2
  local side, line = review.files[review.shown].sides[which], vim.fn.line(".", review.windows[which])
  local best, least = 1, math.huge
  for index, span in ipairs(side.spans) do
    local first = math.min(span[1], #side.lines)
    local distance = math.max(first - line, line - (first + math.max(span[2], 1) - 1), 0)
    if distance < least then
      best, least = index, distance
    end
  end
  return best
end

--- Moves through the hunks of all files, in a ring.
---@param review hermesd.Review
---@param step 1|-1
---@param undecided? boolean Skip those that have a verdict.
local function advance(review, step, undecided)
  local number, index = review.shown, nearest(review)
  for _ in ipairs(answers.hunks(review.request)) do
    index = index + step
    if not review.files[number].hunks[index] then
      number = (number + step - 1) % #review.files + 1
      index = step == 1 and 1 or #review.files[number].hunks
    end
    if not undecided or review.request.verdicts[review.files[number].hunks[index].id] == nil then
      return show(review, number, index)
    end
  end
end

---@param scope "hunk"|"file"
---@param accept boolean
---@param reason? string|true True asks for one.
function M.decide(scope, accept, reason)
  local review = view
  if not review or not vim.list_contains(review.windows, vim.api.nvim_get_current_win()) then
    return notify("That works in the diff, which :Hermes review opens.")
  elseif not pause.admits_answer() then
    return
  end
  local request, hunks = review.request, review.files[review.shown].hunks
  hunks = scope == "hunk" and { hunks[nearest(review)] }
    or vim.tbl_filter(function(hunk)
      return request.verdicts[hunk.id] == nil
    end, hunks)
  local function decide(text)
    answers.decide(request, hunks, accept, text)
    pause.restart()
    if talk.requests[1] ~= request then
      close()
    elseif view == review then
      advance(review, 1, true)
    end
  end
  if reason == true then
    answers.ask_reason(decide)
  else
    decide(reason)
  end
end

--- The keys that answer a whole request, in the chat and in the diff.
---@param current fun(): hermesd.Request?
---@return table<string, [string, function]>
function M.request_keys(current)
  local keys = {}
  local function bind(key, description, action)
    keys[key] = {
      description,
      function()
        local request = current()
        if not request then
          notify("Nothing is waiting for an answer.")
        elseif action == M.open or pause.admits_answer() then
          action(request)
        end
      end,
    }
  end
  for kind, key in pairs(render.OPTION_KEYS) do
    bind(key, "Answer: " .. kind:gsub("_", " "), function(request)
      answers.choose(request, kind)
    end)
  end
  bind("gc", "Reject with a reason", function(request)
    answers.ask_reason(function(reason)
      answers.choose(request, "reject_once", reason)
    end)
  end)
  bind("gd", "Review", M.open)
  return keys
end

---@param review hermesd.Review
---@param buf integer
local function map(review, buf)
  local keys = M.request_keys(function()
    return review.request
  end)
  local function bind(key, description, action, ...)
    local arguments = { ... }
    keys[key] = {
      description,
      function()
        action(unpack(arguments))
      end,
    }
  end
  for scope, letters in pairs({ hunk = { "a", "r", "c" }, file = { "A", "R", "C" } }) do
    bind(letters[1], "Accept this " .. scope, M.decide, scope, true)
    bind(letters[2], "Reject this " .. scope, M.decide, scope, false)
    bind(letters[3], "Reject this " .. scope .. " with a reason", M.decide, scope, false, true)
  end
  bind("<Tab>", "Next hunk", advance, review, 1)
  bind("<S-Tab>", "Previous hunk", advance, review, -1)
  bind("q", "Decide later", close)
  panel.map(buf, keys)
end

--- Opens an edit as a diff, and any other request as a picker.
---@param request hermesd.Request
function M.open(request)
  if not answers.hunks(request)[1] then
    return answers.pick(request)
  end
  close()
  local review = { request = request, files = files_of(request), shown = 0, origin = vim.api.nvim_get_current_win() }
  local now, proposed, notes = panel.buffer("now"), panel.buffer("proposed"), panel.buffer("notes")
  vim.cmd("tab sbuffer " .. now)
  review.windows = {
    vim.api.nvim_get_current_win(),
    vim.api.nvim_open_win(proposed, false, { split = "right" }),
    vim.api.nvim_open_win(notes, false, { split = "below", win = -1 }),
  }
  panel.draw(notes, 0, vim.list_extend(render.notes(request), KEYS))
  panel.plain(review.windows[3])
  vim.wo[review.windows[3]][0].winbar = panel.bar({ { " " .. render.title(request), "Waiting" } })
  local height = vim.api.nvim_win_text_height(review.windows[3], {}).all + 1
  vim.api.nvim_win_set_height(review.windows[3], math.min(height, math.floor(vim.o.lines / 3)))
  for _, buf in ipairs({ now, proposed, notes }) do
    vim.bo[buf].bufhidden = "wipe"
    vim.api.nvim_create_autocmd("BufWipeout", {
      buffer = buf,
      callback = vim.schedule_wrap(function()
        if view == review then
          close()
        end
      end),
    })
  end
  view = review
  pause.restart()
  show(review, 1, 1)
  for _, buf in ipairs({ now, proposed, notes }) do
    map(review, buf)
  end
end

table.insert(talk.watchers, function()
  if view and talk.requests[1] ~= view.request then
    close()
  end
end)

return M
