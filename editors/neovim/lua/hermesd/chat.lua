--- The sidebar: the conversation, and below it the prompt.
local answers = require("hermesd.answers")
local config = require("hermesd.config")
local context = require("hermesd.context")
local notify = require("hermesd.notify")
local panel = require("hermesd.panel")
local pause = require("hermesd.pause")
local render = require("hermesd.render")
local review = require("hermesd.review")
local session = require("hermesd.session")
local state = require("hermesd.state")
local talk = require("hermesd.conversation")
local transcript = require("hermesd.transcript")

local M = {}

local PROMPT_ROWS, MAX_PROMPT_ROWS = 4, 12
local ACTIVITIES = { offline = "Muted", waiting = "Waiting", working = "Busy", ready = "Done" }
local prompt, top, bottom = -1, -1, -1
---@type hermesd.Request|false|nil The question that the draft began under, false if none, and nil with no draft.
local answering

---@return boolean
local function is_visible()
  return vim.list_contains(vim.api.nvim_tabpage_list_wins(0), top)
end

function M.close()
  local windows = { bottom, top }
  top, bottom = -1, -1
  for _, win in ipairs(windows) do
    if vim.api.nvim_win_is_valid(win) and not pcall(vim.api.nvim_win_close, win, true) then
      vim.wo[win].winfixbuf = false -- It is the last window.
      vim.api.nvim_win_call(win, vim.cmd.enew)
    end
  end
end

local function draw_bars()
  if not (vim.api.nvim_win_is_valid(top) and vim.api.nvim_win_is_valid(bottom)) then
    return
  end
  local activity, settings = talk.activity(), {}
  for _, id in ipairs({ "mode", "model" }) do
    settings[#settings + 1] = (talk.setting(id) or {}).currentValue
  end
  vim.wo[top][0].winbar = panel.bar({ { " " .. (talk.title or "hermesd") } }) .. "%<"
  vim.wo[bottom][0].winbar = panel.bar({ { " ● " .. activity .. "  ", ACTIVITIES[activity] } })
    .. ("%%<%s%%= %s "):format(
      panel.bar({ { table.concat(settings, " · "), "Muted" } }),
      panel.bar({ { talk.meter() } })
    )
end

--- With the chat out of sight, says what needs the user. It never moves the cursor.
local function announce()
  local request, last = talk.requests[1], talk.items[#talk.items]
  local news = request or last and last.kind == "notice" and last
  if not news or news.announced then
    return
  end
  news.announced = true
  if is_visible() then
    return
  elseif request then
    notify("Waiting for you in :Hermes. " .. render.title(request), vim.log.levels.WARN)
  else
    notify(last.brief or last.text or "", last.severity ~= "info" and vim.log.levels.WARN or nil)
  end
end

---@return string
local function draft()
  return table.concat(vim.api.nvim_buf_get_lines(prompt, 0, -1, true), "\n")
end

local function fit_prompt()
  if vim.api.nvim_win_is_valid(bottom) then
    local rows = vim.api.nvim_win_text_height(bottom, {}).all + 1
    vim.api.nvim_win_set_height(bottom, math.min(math.max(rows, PROMPT_ROWS), MAX_PROMPT_ROWS))
  end
end

---@param text string
local function set_draft(text)
  vim.api.nvim_buf_set_lines(prompt, 0, -1, true, vim.split(text, "\n"))
  fit_prompt()
end

--- Adds text to the prompt that is being written.
---@param text string
function M.append(text)
  M.open()
  set_draft(draft() == "" and text or draft():gsub(" $", "") .. " " .. text)
end

---@return hermesd.Request? question The open request, if it is answered in words.
function M.question()
  local request = talk.requests[1]
  return request and not request.params.options and request or nil
end

--- Answers the question if it is still open, else sends a message. One that is refused goes back to the prompt.
---@param text string
---@param question? hermesd.Request
---@param range? [integer, integer] The lines that are selected.
function M.send(text, question, range)
  transcript.follow()
  if question and question == M.question() then
    return answers.reply(question, text)
  elseif M.question() then
    notify("You began that before the question, so it went as a message.")
  end
  session.send(context.prompt(text), context.editor(range), function()
    M.append(text)
  end)
end

local function note_draft()
  if draft() == "" then
    answering = nil
  elseif answering == nil then
    answering = pause.is_over() and M.question() or false
  end
end

local function submit()
  local text, question = vim.trim(draft()), answering or nil
  if text ~= "" then
    set_draft("")
    vim.cmd.stopinsert()
    M.send(text, question)
  end
end

local function go_to_prompt()
  M.open()
  vim.api.nvim_set_current_win(bottom)
  vim.fn.cursor(vim.fn.line("$"), 1)
end

--- Puts the cursor in the prompt, in Insert mode.
function M.focus()
  go_to_prompt()
  vim.cmd("startinsert!")
end

local function complete()
  if vim.fn.complete_info({ "selected" }).selected >= 0 then
    return
  end
  local before = vim.api.nvim_get_current_line():sub(1, vim.fn.col(".") - 1)
  local column, matches = context.complete(before, vim.fn.line(".") == 1)
  if column and matches and not (matches[1] and matches[1].word == before:sub(column)) then
    vim.fn.complete(column, matches)
  end
end

local function go_to_file()
  local item, win = transcript.item_at_cursor(), context.file_window()
  local place = item and item.call and vim.tbl_get(item.call, "locations", 1)
  local path = place and place.path or vim.fs.joinpath(talk.cwd, vim.fn.expand("<cfile>"))
  if vim.fn.filereadable(path) == 0 then
    return notify("There is no file here.")
  end
  local buf = vim.fn.bufadd(path)
  vim.api.nvim_set_current_win(win or vim.api.nvim_open_win(buf, false, { split = "left", win = -1 }))
  vim.cmd.buffer(buf)
  vim.bo.buflisted = true
  vim.fn.cursor(place and place.line or 0, 0)
end

---@param buf integer
---@param own table<string, [string, function|string]>
local function map(buf, own)
  panel.map(buf, own)
  panel.map(
    buf,
    review.request_keys(function()
      return talk.requests[1]
    end)
  )
  panel.map(buf, {
    gD = { "Review what has changed", "<Cmd>Hermes changes<CR>" },
    gs = { "Stop", session.cancel },
    ["<C-c>"] = { "Stop", session.cancel },
    ["g?"] = { "Help", "<Cmd>help hermesd-keys<CR>" },
    q = { "Hide the chat", M.close },
  })
end

---@return integer conversation
local function make_buffers()
  local conversation, is_new = transcript.buffer()
  if is_new then
    map(conversation, { i = { "Write", M.focus }, a = { "Write", M.focus }, gf = { "Open this file", go_to_file } })
    vim.bo[conversation].filetype = "hermesd"
  end
  if not vim.api.nvim_buf_is_loaded(prompt) then
    prompt = panel.buffer("prompt")
    map(prompt, { ["<CR>"] = { "Send", submit } })
    vim.keymap.set({ "n", "i" }, "<C-s>", submit, { buffer = prompt, desc = "Send" })
    vim.api.nvim_buf_set_lines(prompt, 0, -1, true, state.read("prompt " .. talk.cwd))
    state.write("prompt " .. talk.cwd)
    answering = draft() == "" and nil -- A message from before a restart answers no question.
    vim.api.nvim_buf_attach(prompt, false, { on_lines = note_draft })
    vim.bo[prompt].completeopt = "menuone,noselect"
    vim.api.nvim_create_autocmd({ "TextChangedI", "TextChangedP" }, { buffer = prompt, callback = complete })
    vim.api.nvim_create_autocmd({ "TextChanged", "TextChangedI" }, { buffer = prompt, callback = fit_prompt })
    vim.api.nvim_create_autocmd("InsertEnter", { buffer = prompt, callback = context.list_files })
    vim.bo[prompt].filetype = "hermesd-prompt"
  end
  return conversation
end

--- Shows the chat in this tab page, and leaves the cursor where it is.
function M.open()
  if is_visible() then
    return
  end
  M.close()
  local conversation, width = make_buffers(), config.options.width or 0
  top = vim.api.nvim_open_win(conversation, false, {
    split = config.options.side,
    win = -1,
    width = math.floor(width < 1 and width * vim.o.columns or width),
  })
  bottom = vim.api.nvim_open_win(prompt, false, { split = "below", win = top, height = PROMPT_ROWS })
  for _, win in ipairs({ top, bottom }) do
    panel.plain(win)
    vim.wo[win][0].winfixwidth = true
    if vim.o.laststatus < 3 then
      vim.wo[win][0].statusline = " "
    end
    vim.api.nvim_create_autocmd("WinClosed", {
      pattern = tostring(win),
      once = true,
      callback = vim.schedule_wrap(function()
        if win == top or win == bottom then
          M.close()
        end
      end),
    })
  end
  vim.wo[top][0].conceallevel, vim.wo[bottom][0].winfixheight = 2, true
  fit_prompt()
  draw_bars()
  transcript.draw()
  transcript.follow()
end

function M.toggle()
  if is_visible() then
    return M.close()
  elseif talk.requests[1] then
    go_to_prompt()
    pause.restart() -- The user may expect Insert mode, and type a word that holds `ga`.
  else
    M.focus()
  end
  session.open()
end

vim.api.nvim_create_autocmd("VimLeavePre", {
  group = "hermesd",
  callback = function()
    if vim.api.nvim_buf_is_loaded(prompt) and draft() ~= "" then
      state.write("prompt " .. talk.cwd, vim.api.nvim_buf_get_lines(prompt, 0, -1, true))
    end
  end,
})
session.on_stranded = M.append
vim.list_extend(talk.watchers, { transcript.draw, draw_bars, announce })

return M
