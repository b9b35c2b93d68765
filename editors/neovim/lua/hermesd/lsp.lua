--- The language server connection: it reports open buffers, and offers code actions.
local buffers = require("hermesd.buffers")
local config = require("hermesd.config")

local M = {}

local MAX_BYTES = 1024 * 1024
local cannot_start = false

---@param text string
---@param position lsp.Position
---@return integer bytes How much of the text comes before the position.
local function offset(text, position)
  local start = 0
  for _ = 1, position.line do
    local found = text:find("[\r\n]", start + 1)
    start = found and found + (text:sub(found, found + 1) == "\r\n" and 1 or 0) or #text
  end
  return start + vim.str_byteindex(text:match("^[^\r\n]*", start + 1), "utf-16", position.character, false)
end

--- Neovim's own handler reports success for an edit that it skips as stale, and never saves.
---@param params lsp.ApplyWorkspaceEditParams
---@return lsp.ApplyWorkspaceEditResult
local function apply_edit(_, params)
  local change = params.edit.documentChanges[1] --[[@as lsp.TextDocumentEdit]]
  local buf = buffers.find(vim.uri_to_fname(change.textDocument.uri))
  if not buf or vim.lsp.util.buf_versions[buf] ~= change.textDocument.version then
    return { applied = false, failureReason = "the buffer has just changed" }
  end
  local text = buffers.text(buf)
  for index = #change.edits, 1, -1 do
    local edit = change.edits[index]
    text = text:sub(1, offset(text, edit.range.start)) .. edit.newText .. text:sub(offset(text, edit.range["end"]) + 1)
  end
  local refusal = buffers.replace(buf, text)
  vim.schedule(M.flush)
  return { applied = not refusal, failureReason = refusal }
end

---@param buf integer
function M.attach(buf)
  if cannot_start or not config.options.lsp or not buffers.is_file(buf) then
    return
  end
  local program = config.program()
  if not program or vim.api.nvim_buf_get_offset(buf, vim.api.nvim_buf_line_count(buf)) > MAX_BYTES then
    return
  end
  local started = false
  vim.lsp.start({
    name = "hermesd",
    cmd = function(dispatchers)
      local quiet = vim.tbl_extend("force", dispatchers, {
        -- A daemon that restarts is no cause for a warning.
        on_exit = function()
          cannot_start = not started
          dispatchers.on_exit(0, 0)
        end,
      })
      return vim.lsp.rpc.start({ program, "--lsp" }, quiet, { env = config.env })
    end,
    on_init = function()
      started = true
    end,
    -- Else the daemon would take a buffer that is behind its file for unsaved text.
    on_attach = function(client, attached)
      if not vim.bo[attached].modified then
        ---@diagnostic disable-next-line: param-type-mismatch
        client:notify("hermesd/unmodified", { uri = vim.uri_from_bufnr(attached) })
      end
    end,
    root_dir = vim.fn.getcwd(),
    capabilities = {
      general = { positionEncodings = { "utf-16" } },
      workspace = { workspaceEdit = { documentChanges = true } },
    },
    -- Incremental changes cannot say that a file has no final newline.
    flags = { allow_incremental_sync = false, debounce_text_changes = 150, exit_timeout = false },
    handlers = { ["workspace/applyEdit"] = apply_edit },
  }, {
    bufnr = buf,
    reuse_client = function(client)
      return client.name == "hermesd" and not client:is_stopped()
    end,
  })
end

function M.attach_all()
  cannot_start = false
  for _, buf in ipairs(vim.api.nvim_list_bufs()) do
    M.attach(buf)
  end
end

--- Sends the changes that Neovim is holding back, as it does before any other message.
function M.flush()
  for _, client in ipairs(vim.lsp.get_clients({ name = "hermesd" })) do
    client:notify("$/setTrace", { value = "off" })
  end
end

return M
