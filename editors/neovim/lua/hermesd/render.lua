--- How each part of a conversation looks, as rows of highlighted text.
local buffers = require("hermesd.buffers")

local M = {}

---@alias hermesd.Row [string, string?][] Pieces of text, each with the suffix of its highlight group.

---@class hermesd.Block
---@field rows hermesd.Row[]
---@field markdown? integer The first row of those that are Markdown, from 1.
---@field item? hermesd.Item

local FOLDED_OUTPUT, FOLDED_DIFF, REQUEST_DIFF = 5, 10, 24
local MARKS = {
  pending = { "○ ", "Muted" },
  in_progress = { "◐ ", "Busy" },
  completed = { "✓ ", "Done" },
  failed = { "✗ ", "Failed" },
}
local SEVERITIES = { error = "Failed", warning = "Waiting" }
local SIGNS = { ["+"] = "Added", ["-"] = "Removed" }
M.OPTION_KEYS = { allow_once = "ga", allow_always = "gA", reject_once = "gr", reject_always = "gR" }

---@param rows hermesd.Row[]
---@param text string
---@param group? string
---@param lead? [string, string?]
---@return hermesd.Row[] rows
local function put(rows, text, group, lead)
  for _, line in ipairs(buffers.lines(text)) do
    table.insert(rows, { lead or { "" }, { line, group } })
  end
  return rows
end
M.put = put

---@param number integer
---@param noun string
---@return string
function M.count(number, noun)
  return ("%d %s%s"):format(number, noun, number == 1 and "" or "s")
end

--- Only messages are shown as Markdown, which hides characters. Cards and commands stay literal, without fences.
---@param text string
---@param group? string For the text outside fences.
---@param code_group? string
---@return hermesd.Row[]
local function unfenced(text, group, code_group)
  local rows, fence = {}, nil
  for _, line in ipairs(buffers.lines(text)) do
    if line == fence then
      fence = nil
    elseif not fence and line:match("^```+%w*$") then
      fence = line:match("^`+")
    else
      table.insert(rows, { { line, fence and code_group or group } })
    end
  end
  return rows
end

---@param path string
---@return string
function M.short(path)
  return (vim.fn.fnamemodify(path, ":~:."):gsub("\n", " "))
end

---@param content table[] ACP tool call content.
---@return hermesd.Row[] rows
---@return hermesd.Row tally
local function diffs(content)
  local rows, counts = {}, { ["+"] = 0, ["-"] = 0 }
  local changes = vim.tbl_filter(function(part)
    return part.type == "diff"
  end, content)
  for index, change in ipairs(changes) do
    if changes[1].path ~= changes[#changes].path and change.path ~= (changes[index - 1] or {}).path then
      table.insert(rows, { { M.short(change.path), "Key" } })
    end
    for number, line in ipairs(buffers.lines(buffers.diff(change.oldText or "", change.newText, { ctxlen = 1 }))) do
      local sign = line:sub(1, 1)
      if counts[sign] then
        counts[sign] = counts[sign] + 1
      end
      if line ~= " " and (sign ~= "@" or number > 1) then
        table.insert(rows, { { sign == "@" and "⋯" or line, SIGNS[sign] or "Muted" } })
      end
    end
  end
  return rows, changes[1] and { { " +" .. counts["+"], "Added" }, { " -" .. counts["-"], "Removed" } } or {}
end

---@param content table[] ACP tool call content.
---@return string
local function texts(content)
  local found = {}
  for _, part in ipairs(content) do
    found[#found + 1] = part.content and part.content.text
  end
  return table.concat(found, "\n")
end

---@param rows hermesd.Row[]
---@param body hermesd.Row[]
---@param lead [string, string?]
---@param limit? integer How many rows to show: the first, or if negative the last.
local function indent(rows, body, lead, limit)
  local hidden = limit and #body - math.abs(limit) or 0
  if hidden > 1 then
    local more = { { ("… %d more lines"):format(hidden), "Muted" } }
    body = limit > 0 and vim.list_slice(body, 1, limit) or vim.list_slice(body, hidden + 1)
    table.insert(body, limit > 0 and #body + 1 or 1, more)
  end
  for _, row in ipairs(body) do
    table.insert(rows, { lead, unpack(row) })
  end
end

---@param item hermesd.Item
---@return hermesd.Row[]
local function card(item)
  local call = item.call or {}
  local command = call.rawInput and call.rawInput.command
  local body, tally = diffs(call.content or {})
  local title = (command and "$ " or "") .. (call.title or ""):gsub("\n", " ")
  local rows = { { MARKS[call.status] or MARKS.pending, { title }, unpack(tally) } }
  -- Colours, and the lines that a progress bar has overwritten.
  local text = texts(call.content or {}):gsub("\27%[[%d;?]*%a", ""):gsub("\r+\n", "\n")
  text = text:find("\r") and ("\n" .. text):gsub("\n[^\n]*\r", "\n"):sub(2) or text
  local output, gutter = unfenced(text, "Muted"), { "  │ ", "Muted" }
  if item.open then
    indent(rows, command and command ~= call.title and put({}, command) or {}, gutter)
    indent(rows, vim.list_extend(body, output), gutter)
  elseif command then
    indent(rows, output, gutter, -FOLDED_OUTPUT)
  elseif body[1] then
    indent(rows, body, gutter, FOLDED_DIFF)
  elseif call.status == "failed" then
    indent(rows, output, gutter, FOLDED_OUTPUT)
  end
  return rows
end

---@param item hermesd.Item
---@param before? hermesd.Item
---@return hermesd.Block
function M.item(item, before)
  local rows, text, markdown = {}, (item.text or ""):gsub("^%s*\n", ""), nil
  if before and (not (item.call and before.call) or item.plan or before.plan) then
    table.insert(rows, {})
  end
  if item.kind == "user" then
    table.insert(rows, { { "▍You", "User" } })
  elseif before and before.kind == "user" and item.kind ~= "notice" then
    table.insert(rows, { { "▍hermesd", "Agent" } })
  end
  if item.kind == "user" then
    put(rows, text)
    put(rows, table.concat(item.attached, "\n"), "Muted", { "+ ", "Muted" })
  elseif item.kind == "agent" then
    markdown = #rows + 1
    put(rows, vim.trim(text))
  elseif item.kind == "thought" then
    table.insert(rows, { { item.open and "▾ Thought" or "▸ Thought", "Muted" } })
    put(rows, item.open and text or "", "Muted", { "  │ ", "Muted" })
  elseif item.kind == "notice" then
    put(rows, text, SEVERITIES[item.severity] or "Muted")
  elseif item.plan then
    local fate = ({ completed = ", approved", failed = ", not approved" })[item.call.status] or ""
    table.insert(rows, { MARKS[item.call.status] or MARKS.pending, { "Plan" .. fate, "Agent" } })
    markdown = #rows + 1
    put(rows, vim.trim(item.plan))
  else
    vim.list_extend(rows, card(item))
  end
  return { rows = rows, markdown = markdown, item = item }
end

---@param keys [string, string][] Each key with what it does.
---@return hermesd.Row
function M.keys(keys)
  local row = {}
  for _, pair in ipairs(keys) do
    vim.list_extend(row, { { pair[1], "Key" }, { " " .. pair[2] .. "  " } })
  end
  return row
end

---@param request hermesd.Request
---@return string
function M.title(request)
  local call = request.params.toolCall
  if request.plan then
    return "Carry out this plan?"
  end
  return not call and request.params.message or call.rawInput and "Run this command?" or call.title
end

---@param request hermesd.Request
---@param hunk hermesd.Hunk
---@return [string, string, string] mark A sign, a label and their highlight group.
function M.verdict(request, hunk)
  local verdict, reason = request.verdicts[hunk.id], request.reasons[hunk.id]
  reason = reason and ": " .. reason:gsub("%c", " ") or ""
  return verdict == nil and { "?", "", "Waiting" }
    or verdict and { "✓", "accepted" .. reason, "Done" }
    or { "✗", "rejected" .. reason, "Failed" }
end

--- What the daemon says about a request: the whole command, or the problems that an edit would add.
---@param request hermesd.Request
---@return hermesd.Row[]
function M.notes(request)
  local content = vim.list_slice(request.params.toolCall.content or {}, request.plan and 2 or 1)
  local rows = unfenced(texts(content), nil, "Agent")
  for _, row in ipairs(rows) do
    row[1][2] = row[1][2] or row[1][1]:match("^New problems") and "Failed"
  end
  return put(rows, (request.feedback or "") ~= "" and "Your remark: " .. request.feedback or "", "Muted")
end

---@param request hermesd.Request
---@return hermesd.Block
function M.request(request)
  local params, bar = request.params, { "┃ ", "Waiting" }
  local rows, body = put({ {} }, M.title(request), "Waiting", bar), {}
  if params.toolCall then
    local content = params.toolCall.content or {}
    local changes, tally = diffs(content)
    vim.list_extend(rows[#rows], tally)
    indent(rows, changes, bar, REQUEST_DIFF)
    local notes = M.notes(request)
    body = vim.iter({ changes[1] and notes[1] and { {} } or {}, notes, { {} } }):flatten():totable()
    if vim.tbl_get(params, "_meta", "hermesd", "hunks", 1) then
      local decided, total = vim.tbl_count(request.verdicts), #params._meta.hermesd.hunks
      put(body, decided > 0 and ("You have decided %d of %d hunks."):format(decided, total) or "", "Waiting")
      put(body, next(request.edits) and "You have edited it, which only the diff shows." or "", "Waiting")
      table.insert(body, M.keys({ { "gd", "Review in a diff, hunk by hunk, or edit it" } }))
    end
    for _, option in ipairs(params.options) do
      if option.optionId ~= "review-hunks" then
        local also = option.kind == "reject_once"
            and { "gc", request.plan and "Say what to change" or "Reject with a reason" }
          or nil
        table.insert(body, M.keys({ { M.OPTION_KEYS[option.kind], (option.name:gsub("\n", " ")) }, also }))
      end
    end
  else
    local choices = params.requestedSchema.properties.answer.enum or {}
    for number, choice in ipairs(choices) do
      put(body, choice, nil, { number .. " ", "Key" })
    end
    put(body, choices[1] and "Send a number, or your own answer." or "Send your answer.", "Muted")
    table.insert(body, M.keys({ { "gr", "Skip" }, choices[1] and { "gd", "Pick" } }))
  end
  indent(rows, body, bar)
  return { rows = rows }
end

--- What stays below the conversation: the plan until it is done, and messages that wait to join the turn.
---@param talk hermesd.Conversation
---@return hermesd.Block
function M.footer(talk)
  local rows = {}
  local unfinished = vim.iter(talk.plan):any(function(entry)
    return entry.status ~= "completed"
  end)
  if unfinished or talk.running and talk.plan[1] then
    rows = { {}, { { "Plan", "Agent" } } }
    for _, entry in ipairs(talk.plan) do
      put(rows, entry.content, entry.status == "completed" and "Muted" or nil, MARKS[entry.status])
    end
  end
  if not talk.running and (talk.setting("mode") or {}).currentValue ~= "ask" and talk.has_edited() then
    vim.list_extend(rows, { {}, M.keys({ { "gD", "Review the changes" } }) })
  end
  for _, text in ipairs(talk.queued) do
    put(vim.list_extend(rows, { {}, { { "▍You", "User" }, { " (queued)", "Muted" } } }), text, "Muted")
  end
  return { rows = rows }
end

---@type hermesd.Block
M.WELCOME = {
  rows = {
    { { "Ask for a change or an explanation." } },
    {},
    M.keys({ { "<C-s>", "Send; in normal mode, also <CR>" } }),
    M.keys({ { "gs   ", "Stop" } }),
    M.keys({ { "@    ", "Mention a file, @buffer or @diagnostics" } }),
    M.keys({ { "/    ", "Commands" } }),
    M.keys({ { "g?   ", "Help" } }),
  },
}

---@param text string A unified diff.
---@return hermesd.Row[]
function M.unified(text)
  return vim.tbl_map(function(line)
    return { { "    " .. line, SIGNS[line:sub(1, 1)] or "Muted" } }
  end, buffers.lines(text))
end

return M
